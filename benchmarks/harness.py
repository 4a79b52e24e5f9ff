"""What the benchmarks share: a full-size DLRM checkpoint, and measuring a process."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

COMMAND = [sys.executable, "-m", "migrate"]
WIDTH, SLOTS = 128, 26
BOTTOM, TOP = [13, 512, 256, WIDTH], [480, 1024, 1024, 512, 256, 1]
TABLE = "dlrm0_sparse_1.model"
_BLOCK_ROWS = 1 << 16
_REST_SECONDS = 6


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_anonymous: int
    peak_resident: int
    processor_seconds: float
    """On all cores together. Other work on the machine changes it far less than it does `seconds`."""


def write_dlrm(folder: Path, rows: int, *, sparse_vectors: bool = False) -> Path:
    """Criteo Terabyte's network, with random weights. Its keys are 0 to rows - 1 in no order, as HugeCTR saves them."""
    rng = np.random.default_rng(0)
    (folder / TABLE).mkdir(parents=True)
    (folder / "dlrm.json").write_text(json.dumps({"layers": _layers(rows)}))
    with (folder / "dlrm_dense_1.model").open("wb") as file:
        for inner, outer in (*pairwise(BOTTOM), *pairwise(TOP)):
            rng.normal(0, inner**-0.5, inner * outer + outer).astype("<f4").tofile(file)
    rng.permutation(rows).astype("<i8", copy=False).tofile(folder / TABLE / "key")
    write_vectors(folder / TABLE / "emb_vector", rows, rng, sparse=sparse_vectors)
    return folder


def write_vectors(path: Path, rows: int, rng: np.random.Generator, *, sparse: bool = False) -> None:
    with path.open("wb") as file:
        block = rng.normal(0, 0.05, (_BLOCK_ROWS, WIDTH)).astype("<f4")
        for start in range(0, _BLOCK_ROWS if sparse else rows, _BLOCK_ROWS):
            (block[: rows - start] * np.float32(1 + start / rows)).tofile(file)
        file.truncate(rows * WIDTH * 4)


def measure(command: Sequence[object]) -> Cost:
    """Run a command once earlier writes have reached the disk, sampling its memory every 10 ms."""
    os.sync()
    peaks, ended = {"RssAnon": 0, "VmHWM": 0}, threading.Event()
    started, used = time.perf_counter(), _children_seconds()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)

    def sample() -> None:
        while not ended.wait(0.01):
            try:
                lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            except OSError:
                return
            for name, _, value in (line.partition(":") for line in lines):
                if name in peaks:
                    peaks[name] = max(peaks[name], 1024 * int(value.split()[0]))

    sampler = threading.Thread(target=sample)
    sampler.start()
    status, seconds = process.wait(), time.perf_counter() - started
    ended.set()
    sampler.join()
    if status:
        raise SystemExit(f"{command} ended with status {status}")
    return Cost(seconds, peaks["RssAnon"], peaks["VmHWM"], _children_seconds() - used)


def measure_copy(command: Sequence[object]) -> Cost:
    """A virtual machine gives freed memory back to its host after about two seconds, and is slow to get it again.

    Without a rest, only a command that starts writing at once would reuse the pages of the last output.
    """
    os.sync()
    time.sleep(_REST_SECONDS)
    return measure(command)


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def typical(costs: Sequence[Cost]) -> Cost:
    """The median time, and the highest memory."""
    seconds, processor = np.median([(cost.seconds, cost.processor_seconds) for cost in costs], axis=0).tolist()
    anonymous, resident = max(cost.peak_anonymous for cost in costs), max(cost.peak_resident for cost in costs)
    return Cost(seconds, anonymous, resident, processor)


def describe(label: str, cost: Cost) -> None:
    memory = f"{cost.peak_anonymous / 1e6:7.0f} MB anonymous {cost.peak_resident / 1e6:7.0f} MB resident"
    print(f"{label:44} {cost.seconds:7.2f} s {cost.processor_seconds:7.2f} s of processor {memory}")


def _layers(rows: int) -> list[dict[str, object]]:
    sparse = {"top": "keys", "slot_num": SLOTS, "nnz_per_slot": [1] * SLOTS, "is_fixed_length": True}
    table = {"combiner": "sum", "embedding_vec_size": WIDTH, "max_vocabulary_size_global": rows}
    bottom = {"num_outputs": BOTTOM[1:], "activation": "Relu", "use_bias": True}
    top = {"num_outputs": TOP[1:], "activations": ["Relu"] * 4 + ["None"], "use_bias": True}
    label, dense = {"top": "label", "label_dim": 1}, {"top": "dense", "dense_dim": BOTTOM[0]}
    return [
        {"type": "Data", "label": label, "dense": dense, "sparse": [sparse]},
        {
            "type": "DistributedSlotSparseEmbeddingHash",
            "bottom": "keys",
            "top": "emb",
            "sparse_embedding_hparam": table,
        },
        {"type": "MLP", "bottom": "dense", "top": "bottom", "mlp_param": bottom},
        {"type": "Interaction", "bottom": ["bottom", "emb"], "top": "interaction"},
        {"type": "MLP", "bottom": "interaction", "top": "top", "mlp_param": top},
        {"type": "BinaryCrossEntropyLoss", "bottom": ["top", "label"], "top": "loss"},
    ]

"""migrate.load at the shape of MLPerf's DLRM-DCNv2, beside PyTorch's embedding bags with the rows already known.

It needs PyTorch, which hps-migrate doesn't: see docs/performance.md.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from bags import BAGS, write_network
from harness import WIDTH, write_vectors
from turns import compare

import migrate
from migrate.common.row_formats import Rows
from migrate.tables.native_library import why_not_native

CASES: dict[str, tuple[str, Rows, float]] = {
    "compact": ("compact", "fp32", 1.15),
    "random": ("random", "fp32", 1.4),
    "fp16": ("compact", "fp16", 1.15),
    "int8": ("compact", "int8", 1.3),
}
"""The keys, the rows' format and the target of each."""
_BATCH, _BATCHES = 1024, 24
_TOLERANCES = {"fp32": 1e-5, "fp16": 1e-3, "int8": 3e-3}


def embedding_bag(vectors: Path, row_format: Rows) -> Callable[[Any], Any]:
    """From the row numbers of a whole batch to its sums."""
    table = torch.tensor(np.memmap(vectors, "<f4", "c").reshape(-1, WIDTH))
    ends = torch.tensor([0, *BAGS * _BATCH]).cumsum(0)
    if row_format == "int8":
        packed = torch.ops.quantized.embedding_bag_byte_prepack(table)
        pool = torch.ops.quantized.embedding_bag_byte_rowwise_offsets
        return lambda rows: pool(packed, rows, ends, include_last_offset=True)
    table = table.half() if row_format == "fp16" else table
    return lambda rows: torch.nn.functional.embedding_bag(rows, table, ends, mode="sum", include_last_offset=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="Default: all")
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=40)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads. {why_not_native() or 'Native store.'}")
    batches = rng.integers(0, options.rows, (_BATCHES, _BATCH, sum(BAGS)))
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        (table := Path(scratch, "checkpoint", "bags0_sparse_1.model")).mkdir(parents=True)
        head = write_network(table.parent, rng)
        write_vectors(table / "emb_vector", options.rows, rng)
        for case in options.case or CASES:
            kind, row_format, target = CASES[case]
            keys = rng.permutation(options.rows) if kind == "compact" else rng.integers(0, 2**63, options.rows)
            keys.astype("<i8").tofile(table / "key")
            with tempfile.TemporaryDirectory(dir=scratch) as repository:
                migrate.convert(table.parent, repository, backend="cpu", rows=row_format, max_batch_size=_BATCH)
                theirs = embedding_bag(table / "emb_vector", row_format)
                rows = [torch.tensor(batch.ravel()) for batch in batches]
                requests = [{"keys": keys[batch]} for batch in batches]
                with migrate.load(repository) as model:
                    for request, numbers in zip(requests, rows, strict=True):  # Also maps the file's pages.
                        (scores,) = model.predict(request).values()
                        logits = (theirs(numbers).float().numpy().reshape(_BATCH, -1) * head).sum(axis=1)
                        np.testing.assert_allclose(scores[:, 0], 1 / (1 + np.exp(-logits)), 0, _TOLERANCES[row_format])
                    os.sync()
                    label = f"{kind} keys, {row_format} rows"
                    compare(label, (model.predict, requests), (theirs, rows), options.rounds, target)
                del theirs


if __name__ == "__main__":
    main()

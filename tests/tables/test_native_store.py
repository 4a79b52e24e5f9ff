"""The native store beside NumPy, and what happens where it can't be used."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import migrate
from migrate.common.row_formats import ROW_FORMATS
from migrate.tables import native_build, native_library
from migrate.tables.host_table import HostTable
from migrate.tables.native_library import NATIVE_VARIABLE
from migrate.tables.native_rows import NativeRows
from migrate.tables.pooling import ALL_COLUMNS, Bag, Bags, Pooling
from migrate.tables.table import open_folder
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint, write_table
from tests.support.converting import convert
from tests.support.environment import PROJECT
from tests.support.triton import serving

KEYS = {
    "consecutive": lambda rng: np.arange(-20, 80),
    "compact, with repeats": lambda rng: rng.integers(2**40, 2**40 + 200, 100),
    "any": lambda rng: np.append(rng.integers(-(2**63), 2**63, 100), [0, -1, -(2**63), 2**63 - 1, 0]),
}


def answers_of(table, bags, asked, weights, divisors, width):
    output = np.full((len(asked), len(bags.items) + 1, width), 7, np.float32)
    table.pool(Pooling(bags, asked, output, weights, divisors), threads=3)
    return table.holds(asked), table.lookup(asked, threads=3), output


@settings(max_examples=120)
@given(
    kind=st.sampled_from(list(KEYS)),
    rows=st.sampled_from(list(ROW_FORMATS.values())),
    width=st.sampled_from([1, 3, 4, 16, 23, 64, 128, 255, 300]),
    sizes=st.lists(st.integers(ALL_COLUMNS, 9), min_size=1, max_size=5),
    samples=st.sampled_from([0, 1, 5, 300]),
    choices=st.tuples(*[st.booleans()] * 4),
)
def test_every_instruction_set_gives_numpys_values(
    native_store, monkeypatch, tmp_path, kind, rows, width, sizes, samples, choices
):
    rng, (mean, weighted, divided, narrow) = np.random.default_rng(width), choices
    keys = KEYS[kind](rng)
    keys.tofile(tmp_path / "key")
    rows.encode(rng.normal(0, 3, (len(keys), width)).astype(np.float32))[0].tofile(tmp_path / rows.file)
    asked = rng.choice(np.append(keys, [-21, 80, 2**40 - 1, -(2**63)]), (12, samples)).T
    asked = asked.astype(np.int32) if narrow else asked
    weights = rng.choice(np.float32([0, 1, -0.3, 1.7]), asked.shape) if weighted else None
    divisors = rng.choice(np.float32([0, 3, 7]), (samples, 2)) if divided else None
    bags = Bags([Bag(size and at % 4, size, len(sizes) - at, at % 2) for at, size in enumerate(sizes)], mean)

    monkeypatch.delenv(NATIVE_VARIABLE, raising=False)
    results = []
    for choice in "0", *native_library.native_library().instruction_sets:
        monkeypatch.setenv(NATIVE_VARIABLE, choice)
        results.append(answers_of(HostTable(tmp_path, width, 0.1, rows=rows), bags, asked, weights, divisors, width))
    for result in results[1:]:
        for ours, numpys in zip(result, results[0], strict=True):
            np.testing.assert_array_equal(ours, numpys, strict=True)


def test_pooling_by_hand(either_store, tmp_path):
    table = HostTable(write_table(tmp_path / "t", [5, 6, 0], [[1, 2], [10, 20], [np.nan, np.inf]]), 2, default=100)
    output, bags = np.empty((1, 2, 2), np.float32), Bags([Bag(0, 3, 1), Bag(3, 2, 0)])
    table.pool(Pooling(bags, np.array([[5, 6, 0, 5, 9]]), output, np.float32([[2, 1, 0, 1, 1]]), np.float32([[2]])))
    assert output.tolist() == [[[50.5, 51], [6, 12]]]


@pytest.mark.parametrize(
    "wrong",
    [
        {"keys": np.zeros((2, 2), np.int64)},
        {"keys": np.zeros((3, 3), np.int64)},
        {"output": np.zeros((2, 1, 2), np.float32)},
        {"output": np.zeros((2, 2, 1), np.float32)},
        {"output": np.zeros((2, 2, 2), np.float16)},
        {"weights": np.zeros((1, 3), np.float32)},
        {"divisors": np.zeros((2, 1), np.float32)},
    ],
)
def test_arrays_that_the_bags_would_overrun_are_refused(wrong, either_store, tmp_path):
    table = HostTable(write_table(tmp_path / "t", [0], [[1, 2]]), 2)
    fitting = Pooling(Bags([Bag(1, 2, 1, 1)]), np.zeros((2, 3), np.int64), np.zeros((2, 2, 2), np.float32))
    table.pool(fitting)
    with pytest.raises(ValueError, match="don't fit"):
        table.pool(fitting._replace(**wrong))


def test_a_mapped_file_that_shrinks_is_an_error_on_every_thread(native_store, tmp_path):
    folder = write_table(tmp_path / "t", np.arange(50_000), np.ones((50_000, 4)))
    mapped, keys = np.memmap(folder / "emb_vector", "<f4", "r", shape=(50_000, 4)), np.arange(50_000)
    rows = NativeRows(open_folder(folder, 4), keys, mapped, 0, native_library.native_library())
    (folder / "emb_vector").write_bytes(np.full(4096, 2, "<f4").tobytes())
    for threads in 1, 4, 1:
        with pytest.raises(migrate.MachineError, match="emb_vector: it has become shorter"):
            rows.lookup(keys, threads)
    assert rows.lookup(keys[:1]).tolist() == [[2] * 4]


ANOTHER_BUS_ERROR = """
import faulthandler, os, sys
from pathlib import Path
import numpy as np
from migrate.tables.host_table import HostTable

table = HostTable(Path(sys.argv[1]), 1)
table.lookup(np.arange(3))
faulthandler.enable()
table.lookup(np.arange(3))
mapped = np.memmap(sys.argv[1] + "/key", "<i8", "r")
os.truncate(sys.argv[1] + "/key", 0)
print(mapped[0])
"""


def test_other_bus_errors_still_reach_their_handler(native_store, tmp_path):
    command = [sys.executable, "-c", ANOTHER_BUS_ERROR, write_table(tmp_path / "t", [1], [[1]])]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == -signal.SIGBUS
    assert "Fatal Python error: Bus error" in result.stderr


@pytest.fixture
def own_copy(monkeypatch, tmp_path):
    """Of the sources, with an empty folder for the library."""
    sources = shutil.copytree(PROJECT / "plugins", tmp_path / "plugins")
    monkeypatch.delenv(NATIVE_VARIABLE, raising=False)
    monkeypatch.setattr(native_build, "plugin_sources", lambda: sources)
    monkeypatch.setattr(native_library, "HOME", tmp_path)
    monkeypatch.setattr(native_library, "_load", native_library._load.__wrapped__)
    return sources


@pytest.mark.parametrize("source", ["host/pooling.cpp", "hps/index.cpp", "hps/qualifiers.hpp", "host/exports.map"])
def test_a_library_of_other_sources_is_never_loaded(source, native_store, own_copy, tmp_path):
    shutil.copy(native_build.HOME / native_build.library_name(), tmp_path)
    assert native_library.why_not_native() is None
    (own_copy / source).write_text((own_copy / source).read_text() + "\n")
    assert native_library.native_library() is None
    assert "built from other sources" in native_library.why_not_native()


def test_a_missing_or_damaged_library_leaves_numpy(own_copy, tmp_path):
    assert "-m migrate.tables.native_build" in native_library.why_not_native()
    (tmp_path / native_build.library_name()).write_text("no library")
    assert "can't be loaded" in native_library.why_not_native()
    assert HostTable(write_table(tmp_path / "t", [4], [[2]]), 1).lookup(np.array([4, 5])).tolist() == [[2], [0]]


@pytest.mark.parametrize("compiler", ["false", "/no/such/compiler"])
def test_a_failed_build_leaves_nothing(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(migrate.MachineError, match=compiler):
        native_build.build_library(tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_unknown_instruction_set_is_refused(native_store, monkeypatch, tmp_path):
    monkeypatch.setenv(NATIVE_VARIABLE, "MMX")
    with pytest.raises(migrate.InputError, match=f"{NATIVE_VARIABLE} should be 0, 1 or one of"):
        HostTable(write_table(tmp_path / "t", [4], [[2]]), 1)


def test_triton_runs_it_or_everyone_says_what_numpy_costs(either_store, repo, tmp_path):
    convert(write_checkpoint(tmp_path / "bags", graphs.dlrm(nnz=(3, 1, 2), combiner="mean")), repo, backend="cpu")
    on_numpy = native_library.native_library() is None
    with serving(repo) as server:
        assert migrate.verify(repo, url=server.http_url).passed
        said = [server.log.read_text(), " ".join(server.notes), " ".join(migrate.doctor(repo).notes)]
    assert ["The lookups of m run on NumPy" in each for each in said] == [on_numpy] * 3

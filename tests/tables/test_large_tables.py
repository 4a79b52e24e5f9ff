"""The paths that only large tables take, with their thresholds lowered, against plain Python."""

import tempfile
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from migrate.common.checksums import BLOCK_BYTES, RunningChecksum, checksum
from migrate.tables import survey as surveying
from migrate.tables.host_table import HostTable
from migrate.tables.key_index import DirectIndex, HashedIndex, index_keys
from migrate.tables.scan import ScanningLookup
from migrate.tables.table import open_folder
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint, write_table
from tests.support.converting import TABLE, convert

int64 = st.integers(-(2**63), 2**63 - 1) | st.integers(-20, 20) | st.sampled_from([-(2**63), 2**63 - 1])
key_lists = st.lists(int64, min_size=1, max_size=80)


@given(key_lists, key_lists)
def test_index_and_scan_find_the_last_row_of_each_key(stored, others):
    asked = np.array([stored + others])
    rows = {key: row for row, key in enumerate(stored)}
    expected = [[rows.get(key, -1) for key in stored + others]]
    assert index_keys(np.array(stored)).find(asked).tolist() == expected
    with tempfile.TemporaryDirectory() as scratch:
        table = open_folder(write_table(Path(scratch, "t"), stored, range(len(stored))), 1)
        assert ScanningLookup(table).lookup(asked, default=-1)[..., 0].tolist() == expected


@pytest.mark.parametrize("lowest", [-(2**63), -2, 0, 2**63 - 4])
def test_compact_keys_get_a_direct_index(lowest):
    index = index_keys(np.array([lowest + 3, lowest, lowest + 3]))
    asked = {*range(lowest, lowest + 4), -(2**63), 2**63 - 1, -3, 4, 2**32}
    assert isinstance(index, DirectIndex)
    assert index.find(np.array([*asked])).tolist() == [{lowest: 1, lowest + 3: 2}.get(key, -1) for key in asked]


def test_index_with_keys_that_all_collide():
    keys = (np.arange(500, dtype=np.uint64) * np.uint64(pow(0x9E3779B97F4A7C15, -1, 2**64))).view(np.int64)
    assert HashedIndex(keys[::2].copy()).find(keys).tolist() == [-1 if n % 2 else n // 2 for n in range(500)]


@given(key_lists, st.sampled_from([2, 7, 16]))
def test_repeated_keys_are_counted_through_a_temporary_file(keys, sort_keys):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(surveying, "SORT_KEYS", sort_keys)
        found = surveying.survey(open_folder(write_table(Path(scratch, "t"), keys, range(len(keys))), 1))
    repeated = {key for key, count in Counter(keys).items() if count > 1}
    assert (found.repeated, found.lowest, found.highest) == (len(repeated), min(keys), max(keys))
    assert found.conflict in (repeated or {None})


def test_one_repeat_among_many_runs_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(surveying, "SORT_KEYS", 1 << 14)
    keys = np.random.default_rng(0).permutation(200_000) * 7
    keys[-1] = keys[0]
    found = surveying.survey(open_folder(write_table(tmp_path / "t", keys, np.arange(len(keys))), 1))
    assert (found.repeated, found.conflict) == (1, keys[0])


@pytest.mark.parametrize("size", [0, 5, BLOCK_BYTES, 33 * BLOCK_BYTES + 3])
def test_both_checksums_agree(size, tmp_path):
    data, running = np.random.default_rng(0).bytes(size), RunningChecksum()
    (tmp_path / "file").write_bytes(data)
    for start in range(0, size, 700_001):
        running.update(memoryview(data)[start : start + 700_001])
    assert running.result() == checksum(tmp_path / "file")


@pytest.mark.parametrize("layout", ["folder", "npy"])
def test_memory_does_not_follow_the_table(layout, tmp_path, repo):
    folder = write_checkpoint(tmp_path / "c", graphs.dlrm(width=128))
    vectors = np.random.default_rng(0).random((300_000, 128), np.float32)
    write_table(folder / TABLE, np.arange(len(vectors))[::-1], vectors)
    np.save(tmp_path / "t.npy", vectors[::-1])
    tracemalloc.start()
    try:
        convert(folder, repo, sparse=tmp_path / "t.npy" if layout == "npy" else None)
        assert tracemalloc.get_traced_memory()[1] < vectors.nbytes / 4
    finally:
        tracemalloc.stop()

    table = HostTable(repo / "m/1/tables/0", 128)
    for key in range(12):  # It scans at first, and then builds its index.
        np.testing.assert_array_equal(table.lookup(np.array([key, -5])), [vectors[-1 - key], np.zeros(128)])

"""Tables that are no longer what was converted: at a load, before a switch, and under a running model."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest

import migrate
from migrate.repository.versions import open_version
from migrate.runners.cpu import CpuRunner
from migrate.tables import host_table, integrity
from migrate.tables.fingerprint import fingerprint
from migrate.tables.mapped_rows import take_mapped
from migrate.tables.store import file_store
from tests.support import graphs
from tests.support.cases import assert_same
from tests.support.checkpoints import snapshot, write_checkpoint, write_table
from tests.support.converting import TABLE, convert, refusal, requests
from tests.support.rearranging import as_first_released
from tests.support.triton import serving


def retrained(folder):
    np.memmap(folder / "emb_vector", "<f4", "r+")[:] += 1


def retrained_unseen(folder):
    before = (folder / "emb_vector").stat()
    retrained(folder)
    os.utime(folder / "emb_vector", ns=(before.st_atime_ns, before.st_mtime_ns))


def reordered(folder):
    np.fromfile(folder / "key", "<i8")[::-1].tofile(folder / "key")


def halved(folder):
    for name in "key", "emb_vector":
        os.truncate(folder / name, (folder / name).stat().st_size // 2)


def emptied(folder):
    os.truncate(folder / "emb_vector", 0)


OVERWRITES = [retrained, retrained_unseen, reordered, halved, emptied]


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(integrity, "_WHOLE_BYTES", 0)
        monkeypatch.setattr(host_table, "_SMALL_BYTES", 0)


@pytest.fixture
def next_day(tmp_path):
    return write_checkpoint(tmp_path / "next day", graphs.dlrm(), seed=2)


def table_of(repo):
    version = open_version(repo, number=1)
    return version.folder / version.manifest.tables[0].folder


def loaded(repo):
    version = open_version(repo)
    return closing(CpuRunner(version, file_store(version)))


@pytest.mark.parametrize("options", [{}, {"lookup": "embedded"}, {"tables": "reference"}], ids=str)
@pytest.mark.parametrize("spoil", [retrained_unseen, reordered, halved, shutil.rmtree])
def test_nothing_loads_them_or_switches_to_them(spoil, options, size, checkpoint, next_day, repo):
    convert(checkpoint, repo, backend="cpu", **options)
    migrate.update(repo, next_day)
    spoil(table_of(repo))
    before = snapshot(repo)
    with pytest.raises(migrate.CheckError, match="Table 0 of m version 1 no longer belongs"):
        migrate.predict(repo, requests(), model_version=1)
    for words in ["rollback", repo], ["build", repo, "--runtime", "rtx", "--model-version", 1]:
        assert "no longer belongs" in refusal(*words, status=1)
    assert snapshot(repo) == before


def test_an_embedded_tables_index_is_checked_too(size, checkpoint, repo):
    convert(checkpoint, repo, lookup="embedded")
    np.memmap(table_of(repo) / "row_by_key", "<i4", "r+")[:] = 0
    with pytest.raises(migrate.CheckError, match="row_by_key has changed"):
        migrate.predict(repo, requests())


def test_a_table_with_no_fingerprint_is_read_in_full_before_a_switch(size, checkpoint, next_day, repo):
    convert(checkpoint, repo, backend="cpu")
    migrate.update(repo, next_day)
    as_first_released(repo)
    for number in "12":
        retrained(repo / "m" / number / "tables/0")
    assert "emb_vector has changed" in refusal("rollback", repo, status=1)
    with pytest.raises(migrate.CheckError, match="emb_vector has changed"):
        serving(repo)


def test_a_copy_with_new_times_is_no_change(size, checkpoint, repo, tmp_path):
    convert(checkpoint, repo)
    assert migrate.verify(shutil.copytree(repo, tmp_path / "copy", copy_function=shutil.copyfile)).passed


@pytest.mark.parametrize("place", [0, 2_500_000, -1])
def test_a_fingerprint_reaches_from_end_to_end(place, tmp_path):
    (path := tmp_path / "file").write_bytes(bytes(5_000_001))
    before = fingerprint(path)
    np.memmap(path, np.uint8, "r+")[place : place + 5000 if place > 0 else place + 1 or None] = 1
    assert fingerprint(path) != before


@pytest.mark.parametrize("mode", ["reference", "copy"])
@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize("spoil", OVERWRITES)
def test_a_loaded_model_fails_once_they_are_overwritten(spoil, served, mode, size, either_store, checkpoint, repo):
    convert(checkpoint, repo, tables=mode)
    with loaded(repo) as runner:
        if served:
            runner.prepare_to_serve()
        runner.predict(requests())
        spoil(table_of(repo))
        with pytest.raises(migrate.CheckError, match="has changed since the model was loaded"):
            runner.predict(requests())


@pytest.mark.parametrize("spoil", [retrained, emptied])
def test_so_does_one_with_embedded_tables(spoil, checkpoint, repo):
    convert(checkpoint, repo, lookup="embedded")
    with loaded(repo) as runner:
        runner.predict(requests())
        spoil(table_of(repo))
        with pytest.raises(migrate.CheckError, match="has changed since the model was loaded"):
            runner.predict(requests())


def test_a_served_model_outlives_a_chmod_and_the_replacement_of_its_files(size, checkpoint, repo):
    convert(checkpoint, repo, tables="reference")
    with loaded(repo) as runner:
        runner.prepare_to_serve()
        right = runner.predict(requests())
        (checkpoint / TABLE / "emb_vector").chmod(0o600)
        assert_same(runner.predict(requests()), right, 0)
        write_checkpoint(checkpoint, graphs.dlrm(), seed=3)
        assert_same(runner.predict(requests()), right, 0)


def test_a_model_that_still_scans_takes_no_replacement(checkpoint, repo, monkeypatch):
    monkeypatch.setattr(host_table, "_SMALL_BYTES", 0)
    convert(checkpoint, repo, tables="reference")
    with loaded(repo) as runner:
        write_checkpoint(checkpoint, graphs.dlrm(), seed=3)
        with pytest.raises(migrate.CheckError, match="has changed since the model was loaded"):
            runner.predict(requests())


@pytest.mark.parametrize("width", [1, 128, 40_000])
def test_the_kernel_takes_the_rows_that_numpy_does(width, tmp_path):
    rng = np.random.default_rng(0)
    stored = rng.random((50, width), np.float32)
    for shape in (0, 3), (1,), (1 + 3000 // width, 3):
        rows = rng.integers(-1, 50, shape, np.int32)
        np.testing.assert_array_equal(take_mapped(stored, rows, tmp_path), stored.take(rows, axis=0, mode="clip"))


TRUNCATED_MIDWAY = """
import os, sys
import numpy as np
from migrate.repository.versions import open_version
from migrate.tables import file_watch, host_table, store

host_table._SMALL_BYTES = 0
table = store.file_store(open_version(sys.argv[1])).open(0)
table.build_index()
check = file_watch.FileWatch._check
file_watch.FileWatch._check = lambda *given: (check(*given), os.truncate(sys.argv[2], 0))
table.lookup(np.arange(30))
"""


def test_truncation_in_the_middle_of_a_lookup_is_no_crash(either_store, checkpoint, repo):
    convert(checkpoint, repo, tables="reference")
    command = [sys.executable, "-c", TRUNCATED_MIDWAY, repo, checkpoint / TABLE / "emb_vector"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "has changed since the model was loaded" in result.stderr


def test_triton_gives_errors_once_training_overwrites_a_large_table(checkpoint, repo):
    vectors = np.random.default_rng(0).normal(0, 0.2, (1_500_000, 4)).astype("<f4")
    write_table(checkpoint / TABLE, np.arange(len(vectors)), vectors)
    convert(checkpoint, repo, backend="cpu", tables="reference")
    right = migrate.predict(repo, requests()).outputs
    training = threading.Timer(0.2, (vectors + 1).tofile, [checkpoint / TABLE / "emb_vector"])
    with serving(repo) as server:

        def keep_asking():
            for _ in range(2000):
                assert_same(migrate.predict(repo, requests(), url=server.http_url).outputs, right)

        training.start()
        for _ in "while it is written", "afterwards":
            with pytest.raises(migrate.MigrateError, match="has changed since the model was loaded"):
                keep_asking()
            training.join()

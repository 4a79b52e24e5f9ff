import os
import shutil

import numpy as np
import pytest

import migrate
from tests.support import graphs
from tests.support.cases import Case, cli
from tests.support.checkpoints import write_checkpoint, write_dump, write_table
from tests.support.converting import TABLE, answers, refusal
from tests.support.graphs import DISTRIBUTED, LOCALIZED


def single_file(tmp_path, key_dtype, rows, kind=DISTRIBUTED, **header):
    folder = write_checkpoint(tmp_path / "c", graphs.bare_embedding((1,), width=1, kind=kind) | header)
    slot = [("slot", "<u8")] if kind == LOCALIZED else []
    records = np.zeros(rows, [("key", key_dtype), *slot, ("vector", "<f4")])
    records["key"], records["vector"] = 2**32 - 1 - np.arange(rows), 1 + np.arange(rows)
    shutil.rmtree(folder / TABLE)
    records.tofile(folder / TABLE)
    return folder


def second_row(folder, **options):
    return answers(folder, {"keys": [[2**32 - 2]]}, **options)["out"].item()


@pytest.mark.parametrize("key_dtype", ["<u4", "<i8"])
def test_a_single_file_tells_its_key_width_by_its_size_or_its_slot_ids(key_dtype, tmp_path):
    assert second_row(single_file(tmp_path / "size", key_dtype, 7)) == 2
    assert second_row(single_file(tmp_path / "slots", key_dtype, 20, LOCALIZED)) == 2


@pytest.mark.parametrize(("key_dtype", "bits"), [("<u4", 32), ("<i8", 64)])
def test_a_single_file_that_fits_both_widths(key_dtype, bits, tmp_path, repo):
    folder = single_file(tmp_path, key_dtype, 6)
    assert "--key-bits" in refusal("convert", folder, "-o", repo)
    assert second_row(folder, key_bits=bits) == 2
    assert "must be rewritten" in refusal("convert", folder, "-o", repo, "--key-bits", bits, "--tables", "reference")
    assert second_row(single_file(tmp_path / "told", key_dtype, 6, solver={"input_key_type": f"I{bits}"})) == 2
    os.truncate(folder / TABLE, 47)
    assert "no whole number of records" in refusal("convert", folder, "-o", repo)


def localized(tmp_path, slot_count, rows):
    folder = write_checkpoint(tmp_path / "c", graphs.bare_embedding((1,) * slot_count, width=1, kind=LOCALIZED))
    slots, keys, values = zip(*rows, strict=True)
    write_table(folder / TABLE, keys, values, slots)
    return folder


@pytest.mark.parametrize("mode", [{}, {"lookup": "embedded"}, {"plugin": "merlin"}])
def test_each_slot_keeps_its_own_row(mode, tmp_path):
    folder = localized(tmp_path, 4, [(1, 7, 20), (0, 7, 10), (2, 7, 30), (0, 8, 11), (1, 9, 22), (2, 8, 31)])
    keys = [[7, 7, 7, 7], [8, 8, 8, 8], [9, 9, 0, 0]]
    assert answers(folder, {"keys": keys}, **mode)["out"].tolist() == [[10, 20, 30, 0], [11, 0, 31, 0], [0, 22, 0, 0]]


def test_slots_that_trained_on_one_gpu_share_their_rows(tmp_path):
    first_gpu, second_gpu = [(0, 7, 10), (2, 8, 11), (0, 9, 12)], [(3, 7, 20), (1, 5, 21), (3, 6, 22)]
    folder = localized(tmp_path, 4, first_gpu + second_gpu)
    assert answers(folder, {"keys": [[7] * 4, [8] * 4]})["out"].tolist() == [[10, 20, 10, 20], [11, 0, 11, 0]]


def test_a_slot_whose_gpu_is_in_doubt_is_refused(tmp_path):
    assert "fits 3, 2" in refusal("inspect", localized(tmp_path, 3, [(0, 7, 1), (0, 8, 2), (1, 7, 3)]))


def test_repeated_keys(tmp_path, repo):
    same = localized(tmp_path / "same", 2, [(0, 7, 1), (1, 7, 1)])
    assert answers(same, {"keys": [[7, 7]]})["out"].tolist() == [[1, 1]]
    assert migrate.inspect(same).tables[0].repeated_keys == 1
    stale = localized(tmp_path / "stale", 2, [(0, 7, 1), (1, 8, 1), (0, 7, 2)])
    assert "key 7 differ" in refusal("convert", stale, "-o", repo)
    assert "key 7 differ" in migrate.inspect(stale).obstacles[0]
    assert "slot 2" in refusal("inspect", localized(tmp_path / "stray", 2, [(2, 7, 1)]))


FIRST = np.arange(16.0).reshape(4, 4) + 1
SECOND = np.float64([[100], [200]])


def collection(tmp_path, shards=1, listed=True):
    lookups = [
        {"bottom": "a", "table": "first", "combiner": "concat"},
        {"bottom": "b", "table": "second", "combiner": "average"},
        {"bottom": "c", "table": "first", "combiner": "sum"},
    ]
    entry = {
        "type": "EmbeddingCollection",
        "tables": [
            {"name": "first", "embedding_vec_size": 4, "max_vocabulary_size": 4, "column_shards": shards},
            {"name": "second", "embedding_vec_size": 1, "max_vocabulary_size": 2},
        ],
    }
    if listed:
        layers = [entry | {"lookups": lookups, "top": "emb"}, graphs.layer("Reshape", "emb", "out")]
    else:
        single = [lookup | {"top": lookup["bottom"].upper()} for lookup in lookups]
        layers = [entry | {"lookups": single}, graphs.layer("Concat", list("ABC"), "out", axis=2)]
    folder = write_checkpoint(tmp_path / "c", graphs.graph(graphs.data(0, a=[2], b=[3], c=[2]), *layers))
    row_sharded = [0, 2, 1, 3]
    tables = [(row_sharded, part) for part in np.split(FIRST[row_sharded], shards, axis=1)]
    return folder, write_dump(folder / "embeddings/embedding_collection_0", [*tables, ([0, 1], SECOND)], "<i8")


REQUEST = {"a": [[1, 0]], "b": [[0, 1, -1]], "c": [[2, 3]]}
WHOLE = [[5, 6, 7, 8, 1, 2, 3, 4, 150, 22, 24, 26, 28]]
SHARD_AFTER_SHARD = [[5, 6, 1, 2, 7, 8, 3, 4, 150, 22, 24, 26, 28]]


@pytest.mark.parametrize(
    ("shards", "listed", "expected"), [(1, True, WHOLE), (1, False, WHOLE), (2, True, SHARD_AFTER_SHARD)]
)
def test_collections_from_dumps_and_from_npy_files(shards, listed, expected, tmp_path):
    folder, dump = collection(tmp_path, shards, listed)
    files = [tmp_path / "first.npy", tmp_path / "second.npy"]
    np.save(files[0], FIRST.astype(">f8"))
    np.save(files[1], SECOND.astype(np.float16))
    for sparse in None, dump, dump.parent, files:
        assert answers(folder, REQUEST, sparse=sparse)["out"].tolist() == expected


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda dump: os.truncate(dump / "weight0", 150), "2 GiB"),
        (lambda dump: write_dump(dump, [([0], FIRST[:1])]), "every table"),
        (lambda dump: write_dump(dump, [([0, 1], SECOND), ([0], FIRST[:1])]), "vector sizes [1, 4]"),
        (lambda dump: (dump / "key1").write_bytes(bytes(144)), "renamed or damaged"),
        (lambda dump: shutil.rmtree(dump), "embedding_dump"),
        (lambda dump: shutil.copytree(dump, dump.parents[1] / "old" / dump.name), "ambiguous"),
    ],
)
def test_damaged_dumps(spoil, message, tmp_path, repo):
    folder, dump = collection(tmp_path)
    spoil(dump)
    assert message in refusal("convert", folder, "-o", repo)


@pytest.mark.parametrize("sizes", ["4,2,4", "1,1,1"])
def test_offsets_into_a_static_table_are_refused(sizes, tmp_path, repo):
    assert "each count from 0" in refusal("convert", collection(tmp_path)[0], "-o", repo, "--slot-sizes", sizes)


def test_a_dump_is_not_paired_with_an_earlier_snapshot(tmp_path):
    folder, dump = collection(tmp_path)
    shutil.copy(folder / "model_dense_1000.model", folder / "model_dense_500.model")
    assert "doesn't record its iteration" in str(migrate.inspect(folder))
    assert "--sparse" in refusal("inspect", folder, "--iteration", 500)
    assert migrate.inspect(folder, iteration=500, sparse=dump).iteration == 500


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((3, 5)), "[rows, 4]"),
        (np.ones((3, 4), int), "expected floats"),
        (np.ones((4, 3)).T, "Fortran"),
        (np.array([{}]), "not a complete .npy"),
        (np.full((3, 4), 1e300), "infinity"),
    ],
)
def test_bad_npy_files(array, message, checkpoint, repo, tmp_path):
    np.save(tmp_path / "t.npy", array)
    assert message in refusal("convert", checkpoint, "-o", repo, "--sparse", tmp_path / "t.npy")


def test_ways_to_name_several_tables(tmp_path):
    case = Case("wdl")
    first, second = (case.checkpoint / f"model{number}_sparse_1000.model" for number in range(2))
    for number, words in enumerate([[first, "--sparse", second], [first, second], [f"{first},{second}"]]):
        case.convert(tmp_path / str(number), "--sparse", *words)
        case.check(migrate.predict(tmp_path / str(number), case.inputs).outputs)
    assert cli("inspect", case.checkpoint, "--sparse", second, first).exit_code == 2
    assert "2 tables" in refusal("inspect", case.checkpoint, "--sparse", first)
    assert "wildcard" in refusal("inspect", case.checkpoint, "--sparse", "t1.npy", "t10.npy", "t2.npy")

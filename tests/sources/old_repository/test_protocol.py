"""The old protocol's meaning, through `predict` on the CPU."""

import numpy as np
import pytest

import migrate
from migrate.errors import InputError
from migrate.repository.versions import open_version
from tests.sources.old_repository.old import Samples, add_old_model, assert_scores, has, old_config, two_tables
from tests.support import graphs as g
from tests.support.cases import Case, cli
from tests.support.checkpoints import writable_copy, write_table
from tests.support.environment import shared


def scores(repository, request, **keywords):
    return migrate.predict(repository, request, **keywords).outputs["OUTPUT0"]


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    root = tmp_path_factory.mktemp("protocol")
    migrate.convert(add_old_model(root / "old", "m", two_tables()), root / "new", engine="skip")
    return root


def test_the_acceptance_case_answers_from_the_command_line(new, tmp_path):
    case = Case("legacy-repository")
    assert cli("convert", case.folder / "repository", "-o", new, "--engine", "skip").exit_code == 0
    assert cli("predict", new, "--input", case.folder / "inputs.npz", "--output", tmp_path / "out.npz").exit_code == 0
    case.check(dict(np.load(tmp_path / "out.npz")))


@pytest.mark.parametrize("count", [1, 2, 64, 150])
def test_short_and_empty_slots_in_two_tables(migrated, count):
    samples = Samples(migrated / "old/m/1", count, seed=count)
    assert_scores(scores(migrated / "new", samples.request()), samples.answers())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lookup": "embedded"},
        {"plugin": "merlin"},
        {"plugin": "merlin", "padding_key": -2},
        {"plugin": "merlin", "slot_sizes": [10, 10, 10, 10, 10]},
        {"slot_sizes": [10, 10, 10, 10, 10], "dense_log1p": True},
        {"padding_key": 77},
    ],
    ids=str,
)
def test_no_option_changes_what_old_clients_send(old, new, options):
    """The padding key, and keys beyond INT32, are unknown keys that count in a mean."""
    migrate.convert(add_old_model(old, "m", two_tables()), new, engine="skip", **options)
    odd = [-1, -2, 77, 2**32 + 3, -(2**63), 2**63 - 1]
    samples = Samples(old / "m/1", len(odd), keys=[[[[3, key], [key]], [[], [11, key, 12], [25]]] for key in odd])
    assert_scores(scores(new, samples.request()), samples.answers())


def test_the_direct_model_takes_ids_and_counts_where_the_old_name_takes_keys_and_logarithms(old, new):
    result = migrate.convert(add_old_model(old, "m"), new, engine="skip", slot_sizes=[10, 10, 10], dense_log1p=True)
    samples = Samples(old / "m/1", 1, keys=[[[[4], [15], [26]]]])
    direct = migrate.predict(new, {"dense": np.expm1(samples.dense), "keys": [[4, 5, 6]]}).outputs["label"]
    assert_scores(direct.reshape(-1), samples.answers())
    assert_scores(scores(new, samples.request()), samples.answers())
    assert has(result.notes, "m_direct takes per-slot ids and raw counts")

    with pytest.raises(InputError, match="Key 9, less its slot's offset, is the padding key"):
        scores(new, Samples(old / "m/1", 1, keys=[[[[4], [9], [26]]]]).request())
    with pytest.raises(InputError, match=r"log\(x\+1\) of counts"):
        scores(new, samples.request() | {"DES": [1, 2, 500]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ROWINDEX": [0, 2, 3, 0, 1, 3]}, "ROWINDEX has 6 values"),
        ({"ROWINDEX": [0, 0]}, "ROWINDEX has 2 values"),
        ({"ROWINDEX": []}, "ROWINDEX has 0 values"),
        ({"ROWINDEX": [0, 2, 3, 3, 4, 6, 7]}, "table 1's pointers should start from 0"),
        ({"ROWINDEX": [0, 2, 1, 0, 1, 3, 4]}, "backwards at slot 1 of 'wide' in sample 0"),
        ({"ROWINDEX": [0, 2**31 - 1, -(2**31), 0, 1, 3, 4]}, "backwards"),
        ({"ROWINDEX": [0, 3, 3, 0, 1, 3, 4]}, "3 keys in slot 0 of 'wide', which holds 2"),
        ({"ROWINDEX": [0, 2, 3, 0, 1, 3, 2**32 + 4]}, "don't fit int32"),
        ({"CATCOLUMN": range(6)}, "CATCOLUMN has 6 keys, but ROWINDEX counts 7"),
        ({"CATCOLUMN": range(8)}, "CATCOLUMN has 8 keys"),
        ({"CATCOLUMN": [0.5] * 7}, "expected integers"),
        ({"DES": [1, 2, 3]}, "DES has 3 values; expected 2"),
        ({"DES": [1, np.nan]}, "NaN"),
        ({"DES": None}, "lacks DES"),
    ],
)
def test_a_malformed_request_is_refused(migrated, change, message):
    request = {"DES": [1, 2], "CATCOLUMN": range(7), "ROWINDEX": [0, 2, 3, 0, 1, 3, 4]}
    assert scores(migrated / "new", request).shape == (1,)
    with pytest.raises(InputError, match=message):
        scores(migrated / "new", {name: value for name, value in (request | change).items() if value is not None})


def test_a_plain_conversion_says_that_it_has_no_old_protocol(migrated, new):
    migrate.convert(migrated / "old/m/1", new, engine="skip")
    with pytest.raises(InputError, match="not migrated from an old repository"):
        scores(new, Samples(migrated / "old/m/1", 1).request())


def test_uint32_keys_keep_their_top_bit_and_wider_tables_are_refused(old, new):
    add_old_model(old, "m", g.bare_embedding((1,), width=1), key_type="UINT32")
    write_table(old / "m/1/model0_sparse_1000.model", [5, 2**32 - 1], [[0.25], [0.5]])
    migrate.convert(old, new, engine="skip")
    request = {"CATCOLUMN": np.array([2**32 - 1, 5], np.uint32), "ROWINDEX": [0, 1, 2]}
    assert scores(new, request).tolist() == [0.5, 0.25]

    write_table(old / "m/1/model0_sparse_1000.model", [5, 2**32 + 5], [[0.25], [0.5]])
    with pytest.raises(InputError, match="CATCOLUMN is UINT32"):
        migrate.convert(old, new.with_name("other"), engine="skip")


@pytest.mark.parametrize(
    ("case", "note"),
    [
        ("two-tasks", "2 scores a sample"),
        ("two-tasks", "never loaded BatchNorm's statistics"),
        ("wdl", "Requests follow the tables"),
        ("din", "neither merged nor split"),
        ("dlrm-single-file", "No ps.json"),
    ],
)
def test_unusual_models_answer_rightly_and_are_reported(old, new, case, note):
    folder = writable_copy(shared("cases", case, "checkpoint"), old / "m" / "1")
    graph = next(path for path in folder.glob("*.json") if not path.name.endswith(".ntp.json"))
    key_type = "UINT32" if case == "dlrm-single-file" and '"I64"' not in graph.read_text() else "INT64"
    (old / "m/config.pbtxt").write_text(old_config("m", key_type))
    assert has(migrate.convert(old, new, engine="skip").notes, note)

    inputs, samples = Case(case).inputs, Samples(folder, 1)
    cuts = {table.name: np.cumsum(table.nnz_per_slot)[:-1] for table in samples.tables}
    rows = range(len(inputs[samples.tables[0].name]))
    samples.keys = [
        [[slot[slot != -1].tolist() for slot in np.split(inputs[name][row], cuts[name])] for name in cuts]
        for row in rows
    ]
    samples.dense = inputs.get(samples.inputs.dense_name, np.empty(0, np.float32))
    expected = np.hstack([Case(case).expected[spec.name] for spec in open_version(new).manifest.outputs])
    assert_scores(scores(new, samples.request()), expected.reshape(-1))

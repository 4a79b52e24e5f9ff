"""Readers and solvers, called as each release wants them."""

import pytest

from migrate.errors import InputError
from tests.sources.hugectr.capture.scripts import by_top

COLLECTION = """
config.embedding_lookup(table("t"), "a", "x", "sum")
config.embedding_lookup(table("t"), "b", "y", "sum")
model.add(config)
finish()
"""


def reader(kind, extra=""):
    return f"dict(data_reader_type=hugectr.DataReaderType_t.{kind}, slot_size_array=[4, 5, 6], {extra})"


@pytest.mark.parametrize(
    ("kind", "extra", "logarithms"),
    [
        ("Parquet", "", False),
        ("Norm", "", False),
        ("Raw", "", True),
        ("Raw", "float_label_dense=True", False),
        ("RawAsync", "", True),
        ("RawAsync", "async_param=hugectr.AsyncParam(32, 4, 716800, 2, 512, True, hugectr.Alignment_t.Auto)", True),
    ],
)
def test_only_parquet_adds_offsets_and_raw_readers_take_logarithms(record, kind, extra, logarithms):
    data = record(f"start(reader={reader(kind, extra)}); embed(); finish()").graph["layers"][0]
    assert (data["format"], data["dense_log1p"]) == (kind, logarithms)
    assert data.get("slot_size_array") == ([4, 5, 6] if kind == "Parquet" else None)


@pytest.mark.parametrize(
    ("flags", "solver", "logarithms"),
    [
        ("", "{}", False),
        ("is_dense_float=False", "{}", True),
        ("multi_hot_reader=True, is_dense_float=True", "{}", False),
        ("multi_hot_reader=True", "{'training_callbacks': []}", False),
        ("multi_hot_reader=True", "{'async_mlp_wgrad': True}", True),
        ("multi_hot_reader=True", "{}", None),
    ],
)
def test_multi_hot_defaults_follow_the_release(record, flags, solver, logarithms):
    params = reader("RawAsync", f"async_param=hugectr.AsyncParam(1, 16, shuffle=False, {flags})")
    recording = record(f"config = start_collection({solver}, {params})" + COLLECTION)
    assert recording.graph["layers"][0].get("dense_log1p") is logarithms
    assert any("depends on the HugeCTR release" in w for w in recording.warnings) == (logarithms is None)


@pytest.mark.parametrize("first", ["7", "'name', 7"], ids=["until v3.2.1", "from v3.3"])
def test_positional_solver_arguments(record, first):
    body = f"""
        solver = hugectr.CreateSolver({first}, hugectr.LrPolicy_t.fixed, 0.1, 1, 0, 1, 2.0, 0.0, 9, 32, 96)
        start({{"batchsize": solver.batchsize + solver.seed}}); finish()"""
    assert record(body).graph["solver"]["batchsize"] == 103


@pytest.mark.parametrize("rest", ["12, [4, 5, 6]", "False, 12, [4, 5, 6]"], ids=["until v3.7", "from v3.8"])
def test_positional_reader_arguments(record, rest):
    body = f"""
        reader = hugectr.DataReaderParams(
            hugectr.DataReaderType_t.Parquet, ["a"], [], "b", hugectr.Check_t.Non, 0, 0, 0, False, {rest})
        start(reader={{"slot_size_array": reader.slot_size_array}}); finish()"""
    assert record(body).graph["layers"][0]["slot_size_array"] == [4, 5, 6]


@pytest.mark.parametrize(
    ("solver", "out_dim"), [("{'is_dlrm': False}", 2), ("{'training_callbacks': []}", 0), ("{}", None)]
)
def test_a_position_that_changed_meaning_needs_evidence(record, solver, out_dim):
    body = f"""
        start({solver})
        D = hugectr.Initializer_t.Default
        model.add(hugectr.DenseLayer(
            L.FmOrder2, ["dense"], ["t"], 1, 1e-5, D, D, 0.5, 1, 1, D, D, 0, 1, 0, 1, 1, 1, False, [], [], [], [], 2))
        finish("t")"""
    if out_dim is None:
        with pytest.raises(InputError, match="Pass them by keyword"):
            record(body)
    else:
        assert by_top(record(body).graph)["t"]["out_dim"] == out_dim


def test_an_unknown_solver_argument_is_a_warning(record):
    assert "'overlap_everything'" in record("start({'overlap_everything': True}); finish()").warnings[0]


def test_a_short_slot_size_array_is_a_warning(record):
    recording = record("start(reader={'slot_size_array': [4, 5]}); finish()")
    assert any("2 sizes for 3 slots" in warning for warning in recording.warnings)


@pytest.mark.parametrize("flag", ["use_mixed_precision", "enable_tf32_compute"])
def test_the_arithmetic_of_training_is_recorded(record, flag):
    for value in True, False:
        solver = record(f"start(solver=dict({flag}={value})); embed(); finish()").graph["solver"]
        assert solver.get(flag, False) is value

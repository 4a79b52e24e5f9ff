"""The pickle reader runs nothing, keeps to its limits, and fails only with InputError."""

import pickle
import sys
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import migrate
from migrate.errors import InputError
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.workflow import records
from migrate.sources.old_repository.workflow.records import Name, parse_pickle
from migrate.sources.old_repository.workflow.step import write_step
from tests.sources.old_repository.old import has
from tests.sources.old_repository.workflow.steps import fitted

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
SCALARS = (
    st.none() | st.booleans() | st.integers(-(2**200), 2**200) | st.floats(allow_nan=False) | st.text() | st.binary()
)
PLAIN = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner), max_leaves=12
)
OF_ONE_HASH = range(0, 5100 * sys.hash_info.modulus, sys.hash_info.modulus)


class Writer:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.write_text, (self.path, "written")


@pytest.mark.parametrize("beside_a_workflow", [False, True])
def test_a_pickle_that_would_write_a_file_writes_none(old, new, tmp_path, beside_a_workflow):
    saved = fitted("criteo", tmp_path).add_to(old) / "m_nvt/1/workflow/workflow.pkl"
    writing = pickle.dumps(Writer(tmp_path / "written"), 2)
    saved.write_bytes(saved.read_bytes()[:-1] + writing[2:-1] + b"0." if beside_a_workflow else writing)
    result = migrate.convert(old, new, engine="skip")
    assert not (tmp_path / "written").exists()
    assert result.passed if beside_a_workflow else has(result.problems, "doesn't hold a workflow")
    pickle.loads(writing)
    assert (tmp_path / "written").exists()


def test_a_named_module_is_not_imported():
    assert parse_pickle(b"\x80\x02cthis\ns\n.").root == Name("this.s")
    assert "this" not in sys.modules


@SEEDED
@given(PLAIN, st.integers(3, 5))
def test_plain_data_is_read_as_pickle_reads_it(value, protocol):
    assert parse_pickle(pickle.dumps(value, protocol)).root == value


@SEEDED
@given(
    st.lists(
        st.sampled_from(
            [
                *(bytes([code]) for code in b"()]}0126NRabestu\x81\x85\x86\x8f\x90\x91\x93\x94"),
                b"h\0",
                b"K\1",
                b"\x8c\1a",
            ]
        )
        | st.binary(max_size=9)
    )
)
def test_any_instructions_are_read_or_refused(instructions):
    try:
        assert isinstance(parse_pickle(b"\x80\x05" + b"".join(instructions) + b".").dropped, list)
    except InputError as error:
        assert str(error).endswith(".")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"(" * 2001, "deeper than the limit of 2,000"),
        (b"}N" + b"\x85" * 201 + b"Ns", "key of over 200 parts"),
        (b"N" + b"\x85" * 500_000, "tuples within tuples"),
        (b"N\x94" + b"".join(b"h%c\x86\x94" % number for number in range(100)), "tuples within tuples"),
        (b"}(" + b"".join(b"\x8a\x0c%bN" % key.to_bytes(12, "little") for key in OF_ONE_HASH) + b"u", "long integers"),
        (b"B" + (10**6).to_bytes(4, "little") + bytes(10**6) + b"\x94" + b"h\0" * 1001, "repeats strings"),
        (b"\x8e" + (2**62).to_bytes(8, "little"), "damaged"),
        (b"NQ", "BINPERSID"),
    ],
    ids=["marks", "deep key", "deep tuple", "repeated tuple", "one hash", "repeated string", "length", "persistent id"],
)
def test_limits_hold(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_pickle(b"\x80\x05" + data + b".")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_OPCODES"])
def test_size_is_limited(monkeypatch, limit):
    monkeypatch.setattr(records, limit, 50)
    with pytest.raises(InputError, match="over the limit of 50"):
        parse_pickle(pickle.dumps(list(range(100))))


@pytest.mark.parametrize(
    "recipe", ["buckets_and_names", "join_of_lists_on_two_keys", "join_as_on_a_gpu", "cudf_categorify"]
)
def test_a_damaged_workflow_gives_a_step_or_a_problem(tmp_path, recipe):
    workflow = fitted(recipe, tmp_path)
    config, consumer = workflow.exported(tmp_path)
    saved = workflow.folder / "workflow"
    whole = (saved / "workflow.pkl").read_bytes()

    random = Random(recipe)
    for _ in range(100):
        data = bytearray(whole)
        data[random.randrange(len(data))] = random.choice([random.randrange(256), *b"N]})\x88\x00"])
        (saved / "workflow.pkl").write_bytes(data)
        written = write_step(workflow.folder, saved, config, consumer, "cudf")
        assert bool(written.problems) == (written.kind == "refused")
        if written.kind == "compiled":
            assert CompiledStep(workflow.folder).inputs

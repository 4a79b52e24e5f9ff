"""What a step does with requests, and what `convert` says of it."""

import json
import mmap
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.errors import InputError, MachineError
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.standalone.cudf_hash import cudf_hash
from migrate.sources.old_repository.standalone.old_protocol import INPUTS, RequestError
from migrate.sources.old_repository.standalone.vocabulary import UNSEEN, find
from migrate.sources.old_repository.workflow.fingerprint import workflow_fingerprint
from migrate.sources.old_repository.workflow.graph import read_workflow
from migrate.sources.old_repository.workflow.samples import sample_request
from migrate.sources.old_repository.workflow.step import write_step
from migrate.triton.client import Connection, TritonError
from migrate.triton.config import read_config
from tests.sources.old_repository.old import has
from tests.sources.old_repository.workflow.steps import assert_same_reply, fitted, forbid_other_packages
from tests.support.cases import cli
from tests.support.triton import serving, started_with


def compiled(workflow, folder, *arguments):
    assert workflow.write_step(folder, *arguments).kind == "compiled"
    return CompiledStep(folder / "step/1")


def set_versions(workflow, **versions):
    (workflow.folder / "workflow/metadata.json").write_text(json.dumps({"versions": versions}))


def set_flag(workflow, name):
    """Turns a setting on, as a fit on a GPU would have left it."""
    path = workflow.folder / "workflow/workflow.pkl"
    path.write_bytes(path.read_bytes().replace(name + b"\x94\x89", name + b"\x94\x88"))


def test_cudfs_hash_gives_the_values_in_its_documentation():
    assert cudf_hash(np.array([10, 120, 30]), "int64").view(np.int32).tolist() == [-1930516747, 422619251, -941520876]
    assert len(set(cudf_hash(np.array([0.0, -0.0]), "float32"))) == 1


@pytest.mark.parametrize(
    ("cudf", "chosen", "outcome"),
    [
        ("22.06.00", "cudf", "same"),
        ("22.04.00a+3.g1", "cudf", "other"),
        ("0+untagged", "cudf", "cudf-signed"),
        ("0+untagged", "cudf-unsigned", "same"),
        ("22.12.00", None, "--workflow-hash cudf"),
    ],
)
def test_the_hash_follows_cudfs_release_and_is_never_guessed(tmp_path, cudf, chosen, outcome):
    workflow = fitted("cudf_hash_bucket", tmp_path)
    set_versions(workflow, nvtabular="1.8.1", cudf=cudf)
    if outcome in ("same", "other"):
        keys = compiled(workflow, tmp_path, chosen).transform(workflow.request())["CATCOLUMN"]
        assert np.array_equal(keys, workflow.reply()["CATCOLUMN"]) == (outcome == "same")
    else:
        assert has(workflow.write_step(tmp_path, chosen).problems, outcome)


def test_files_that_all_speak_of_a_gpu_settle_the_hash(tmp_path):
    workflow = fitted("cudf_rare_values", tmp_path)
    set_flag(workflow, b"on_host")
    saved = workflow.folder / "workflow"
    for path in saved.glob("categories/*"):
        path.write_bytes(path.read_bytes().replace(b"parquet-cpp", b"another-one"))
    written = workflow.write_step(tmp_path)
    assert written.kind == "compiled" and has(written.notes, "answers change", "ignored Categorify's num_buckets")


def test_settings_that_are_not_reproduced_are_named(tmp_path):
    workflow = fitted("search_sorted", tmp_path)
    set_flag(workflow, b"search_sorted")
    assert has(workflow.write_step(tmp_path).notes, "is not compiled", "search_sorted", "NVTabular 1.8.1")


def test_the_old_steps_wrong_ids_are_reported(tmp_path):
    notes = fitted("start_index", tmp_path).write_step(tmp_path).notes
    assert has(notes, "C1, C3, city", "answers change", "ignored Categorify's start_index")


@pytest.mark.parametrize(("recipe", "kind"), [("criteo", "compiled"), ("cross_then_cats", "refused")])
def test_a_build_with_no_number_is_compiled_where_its_release_cannot_matter(tmp_path, recipe, kind):
    workflow = fitted(recipe, tmp_path)
    set_versions(workflow, nvtabular="0+unknown")
    assert workflow.write_step(tmp_path).kind == kind


@pytest.mark.parametrize("release", ["0.7.1", "1.8.1", "23.08.00"])
@pytest.mark.parametrize("recipe", ["criteo", "thresholds", "lists"])
def test_default_offsets_are_the_cardinalities_in_the_schema(tmp_path, recipe, release):
    workflow = fitted(recipe, tmp_path, release)
    workflow.write_step(tmp_path, with_sizes=False)
    schema = read_workflow(workflow.folder / "workflow").nodes[-1].outputs
    sizes = CompiledStep(tmp_path / "step/1").settings["slot_sizes"]
    assert sizes == [schema[name].cardinality for name in workflow.case["cats"]]


def test_a_slot_with_no_cardinality_needs_slot_sizes(tmp_path):
    written = fitted("buckets_and_names", tmp_path).write_step(tmp_path, with_sizes=False)
    assert has(written.problems, "no cardinality for I1_b", "--slot-sizes")


@pytest.mark.parametrize("release", ["0.11.0", "23.08.00"])
def test_tags_choose_the_columns_that_are_not_listed(tmp_path, release):
    workflow = fitted("tagged", tmp_path, release)
    workflow.write_step(tmp_path, listed=False)
    assert_same_reply(CompiledStep(tmp_path / "step/1").transform(workflow.request()), workflow.reply())


@pytest.mark.parametrize("content", [None, b"no parquet", "other column"])
def test_a_missing_or_damaged_category_file_is_a_problem(tmp_path, content):
    workflow = fitted("criteo", tmp_path)
    (path := workflow.folder / "workflow/categories/unique.C2.parquet").unlink()
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        pq.write_table(pa.table({content: [1]}), path)
    assert has(workflow.write_step(tmp_path).problems, "categories/unique.C2.parquet")


def test_the_fingerprint_follows_the_fit_and_not_the_place(tmp_path):
    saved = fitted("criteo", tmp_path).folder / "workflow"
    moved = shutil.copytree(saved, tmp_path / "moved")
    pickled = (saved / "workflow.pkl").read_bytes()
    (moved / "workflow.pkl").write_bytes(pickled.replace(b"criteo/workflow", b"models/workflow"))
    assert (moved / "workflow.pkl").read_bytes() != pickled
    assert workflow_fingerprint(moved) == workflow_fingerprint(saved)
    pq.write_table(pa.table({"C2": [None, 2, 1, 3, 4]}), moved / "categories/unique.C2.parquet")
    assert workflow_fingerprint(moved) != workflow_fingerprint(saved)


def test_vocabularies_are_mapped_and_not_read(tmp_path):
    step = compiled(fitted("strings_and_large_ids", tmp_path), tmp_path)
    arrays = [array for each in step.instructions for key in ("keys", "ids") for array in each["with"].get(key, ())]
    assert arrays and all(isinstance(array.base.base, mmap.mmap) for array in arrays)


def test_samples_have_known_unseen_and_missing_values(tmp_path):
    step = compiled(fitted("criteo", tmp_path, "23.08.00"), tmp_path)
    ids = step.transform(sample_request(step, 200))["CATCOLUMN"].reshape(200, 3)[:, 2] - 20
    assert set(ids.tolist()) == set(range(1, 8))


@pytest.mark.parametrize(("suffix", "offsets"), [("__nnzs", False), ("__nnzs", True), ("__offsets", True)])
def test_lists_may_come_as_one_run_of_values(tmp_path, suffix, offsets):
    workflow = fitted("lists", tmp_path)
    config, consumer = workflow.exported(tmp_path)
    request = {name: array.T for name, array in workflow.request().items() if name in ("C2", "I1")}
    for tensor in [each for each in config.input if each.name in ("tags", "genres")]:
        cells = workflow.case["request"][tensor.name]
        lengths = [len(cell) for cell in cells]
        request[f"{tensor.name}__values"] = np.array([[value for cell in cells for value in cell]])
        request[tensor.name + suffix] = np.array([np.cumsum([0, *lengths]) if offsets else lengths])
        config.input.add(name=tensor.name + suffix, data_type=config.input[0].data_type)
        tensor.name += "__values"
    write_step(tmp_path / "step/1", workflow.folder / "workflow", config, consumer)
    step = CompiledStep(tmp_path / "step/1")
    assert_same_reply(step.transform(request), workflow.reply())
    assert step.transform(sample_request(step, 5))["DES"].size == 5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"C2": np.zeros((2, 2), int)}, "one value for each sample"),
        ({"C2": np.zeros((3, 1), int)}, "3 samples"),
        ({"C2": np.array([["a"], ["b"]])}, "expected numbers"),
        ({"genres": np.zeros((2, 3))}, "expected strings"),
        ({"tags__nnzs": np.array([[4], [1]])}, "tags__nnzs counts 5"),
        ({"tags__nnzs": np.array([[-1], [1]])}, "under 0"),
        ({"I1": None}, "has no I1"),
    ],
)
def test_only_the_bad_request_of_a_batch_fails(tmp_path, change, cause):
    workflow = fitted("lists", tmp_path)
    good = workflow.request(slice(2))
    bad = {name: array for name, array in (good | change).items() if array is not None}
    first, second, third = compiled(workflow, tmp_path).transform_all([good, bad, workflow.request(slice(2, 9))])
    assert isinstance(second, RequestError) and cause in str(second)
    assert_same_reply(first, workflow.reply(slice(2)))
    assert_same_reply(third, workflow.reply(slice(2, 9)))


def test_a_fault_that_shows_only_in_the_shared_pass_fails_one_request(tmp_path):
    workflow = fitted("cudf_hash_bucket", tmp_path)
    requests = [workflow.request(slice(row, row + 1)) for row in range(5)]
    requests[3]["C1"] = np.array([[2**40]])
    replies = compiled(workflow, tmp_path, "cudf").transform_all(requests)
    assert "doesn't fit int32" in str(replies[3])
    for row in 0, 1, 2, 4:
        assert_same_reply(replies[row], workflow.reply(slice(row, row + 1)))


def test_a_key_that_would_wrap_around_fails_its_request(tmp_path):
    workflow = fitted("strings_and_large_ids", tmp_path)
    config, consumer = workflow.exported(tmp_path, key_type="UINT32")
    write_step(tmp_path / "step/1", workflow.folder / "workflow", config, replace(consumer, slot_sizes=(2**32, 9, 9)))
    with pytest.raises(RequestError, match="doesn't fit CATCOLUMN's type, uint32"):
        CompiledStep(tmp_path / "step/1").transform(workflow.request())


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_a_vocabulary_of_narrow_integers_stays_narrow_and_matches_exactly(tmp_path, dtype):
    """A GPU saves integers in their own type, with a real null."""
    workflow = fitted("strings_and_large_ids", tmp_path)
    values = pa.table({"user": pa.array([None, 7, 2**31 - 1, 0], dtype)})
    pq.write_table(values, workflow.folder / "workflow/categories/unique.user.parquet")
    step = compiled(workflow, tmp_path)
    sent = np.array([[7], [2**31 - 1], [0], [7 + 2**32], [7 - 2**32], [2**32]])
    keys = step.transform(workflow.request(slice(6)) | {"user": sent})["CATCOLUMN"].reshape(6, 3)
    assert (keys[:, 2] - 20).tolist() == [1, 2, 3, 0, 0, 0]
    assert dtype in [keys.dtype.name for each in step.instructions for keys in each["with"].get("keys", ())]


def test_a_fallback_whose_pickle_holds_objects_of_cudf_is_said_to_need_it(tmp_path):
    workflow = fitted("feature_lambda", tmp_path)
    assert not has(workflow.write_step(tmp_path / "before").notes, "cuDF")
    path = workflow.folder / "workflow/workflow.pkl"
    path.write_bytes(path.read_bytes()[:-1] + b"ccudf.core.dtypes\nListDtype\n0.")
    assert has(workflow.write_step(tmp_path / "after").notes, "is not compiled", "with cuDF and a GPU")


def test_triton_batches_ragged_lists_and_fails_a_request_alone(old, new, tmp_path):
    workflow = fitted("lists", tmp_path)
    assert migrate.convert(workflow.add_to(old), new, backend="cpu", slot_sizes=workflow.slot_sizes).passed
    forbid_other_packages(new / "m_nvt/1")
    with serving(new) as server:

        def call(row):
            rows = slice(row, row + 2)
            request = workflow.request(rows)
            with closing(Connection(server.grpc_url)) as connection:
                if row % 4 == 3:
                    with pytest.raises(TritonError, match="under 0"):
                        connection.infer("m_ens", request | {"tags__nnzs": np.array([[-1], [1]])}, ["OUTPUT0"])
                assert_same_reply(connection.infer("m_nvt", request, list(INPUTS)), workflow.reply(rows))
                expected = connection.infer("m", workflow.reply(rows), ["OUTPUT0"])["OUTPUT0"]
                np.testing.assert_allclose(
                    connection.infer("m_ens", request, ["OUTPUT0"])["OUTPUT0"], expected, atol=1e-6
                )

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(call, range(38)))
        with closing(Connection(server.http_url)) as connection:
            of_one_length = {name: array for name, array in workflow.request().items() if "__" not in name}
            assert connection.infer("m_ens", of_one_length, ["OUTPUT0"])["OUTPUT0"].size == 40


def test_a_step_that_lacks_its_environment_stops_triton_as_convert_said(old, new, tmp_path):
    result = migrate.convert(fitted("feature_lambda", tmp_path).add_to(old), new, backend="cpu")
    assert result.passed and has(result.notes, "no --workflow-env", "Triton won't start")
    with pytest.raises(MachineError, match=r"NVTabular 1\.8\.1 on Python 3\.8"), serving(new):
        pass


def test_the_flags_that_convert_names_serve_the_models_beside_a_refused_step(old, new, tmp_path):
    workflow = fitted("pandas_hash", tmp_path)
    notes = migrate.convert(workflow.add_to(old), new, backend="cpu").notes
    (advice,) = [note for note in notes if "Triton won't start" in note]
    flags = re.findall(r"--[a-z-]+=false", advice)
    with started_with(new, *flags) as server, closing(Connection(server.http_url)) as connection:
        assert connection.infer("m", workflow.reply(), ["OUTPUT0"])["OUTPUT0"].size == 40
        with pytest.raises(TritonError):
            connection.infer("m_ens", workflow.request(), ["OUTPUT0"])


@pytest.mark.parametrize(("recipe", "expected"), [("feature_lambda", "/envs/nvt.tar.gz"), ("criteo", "")])
def test_only_a_step_that_runs_nvtabular_gets_an_environment(old, new, tmp_path, recipe, expected):
    fitted(recipe, tmp_path).add_to(old)
    assert cli("convert", old, "-o", new, "--engine", "skip", "--workflow-env", "/envs/nvt.tar.gz").exit_code == 0
    assert read_config(new / "m_nvt/config.pbtxt").parameters["EXECUTION_ENV_PATH"].string_value == expected


def test_a_hash_that_is_not_known_is_refused(old, new, tmp_path):
    with pytest.raises(InputError, match="--workflow-hash"):
        migrate.convert(fitted("criteo", tmp_path).add_to(old), new, workflow_hash="pandas")


def test_a_value_that_only_rounds_to_a_float32_key_is_unseen():
    keys, ids = [np.float32([0.1, 0.5, 2**24])], [np.arange(3)]
    assert find(np.float64([0.1, 0.5, np.float32(0.1)]), keys, ids).tolist() == [UNSEEN, 1, 0]
    assert find(np.int64([2**24, 2**24 + 1]), keys, ids).tolist() == [2, UNSEEN]

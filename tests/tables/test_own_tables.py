"""A version answers from its own tables, or not at all, wherever its folder has been put."""

import shutil

import pytest

import migrate
from tests.support import rearranging
from tests.support.cases import assert_same
from tests.support.converting import convert, requests
from tests.support.rearranging import REARRANGEMENTS, as_first_released, two_repositories
from tests.support.triton import serving

first_released = pytest.mark.parametrize("released", [False, True], ids=["current", "first release"])


def prepared(tmp_path, released=False, **options):
    repositories = two_repositories(tmp_path, **options)
    for repository in repositories if released else ():
        as_first_released(repository)
    return *repositories, migrate.predict(repositories[0], requests()).outputs


@first_released
@pytest.mark.parametrize("options", [{}, {"tables": "reference"}, {"plugin": "merlin"}], ids=str)
@pytest.mark.parametrize("rearrange", REARRANGEMENTS)
def test_the_cpu_backend_reads_its_own(rearrange, options, released, tmp_path):
    staging, production, right = prepared(tmp_path, released, backend="cpu", **options)
    name = rearrange(staging, production)
    shutil.rmtree(staging)
    assert_same(migrate.predict(production, requests(), name=name).outputs, right, 0)
    assert migrate.doctor(production).passed


@first_released
@pytest.mark.parametrize("options", [{}, {"tables": "reference"}, {"plugin": "merlin"}], ids=str)
@pytest.mark.parametrize("rearrange", [rearranging.copied, rearranging.copied_as_a_version])
def test_a_model_for_a_plugin_is_refused_where_its_entry_is_anothers(rearrange, options, released, tmp_path):
    staging, production, _ = prepared(tmp_path, released, **options)
    name = rearrange(staging, production)
    for attempt in (
        lambda: migrate.verify(production, name=name),
        lambda: migrate.build(production, name=name, runtime="rtx"),
    ):
        with pytest.raises(migrate.CheckError, match="for 'm-v1', and that entry doesn't lead to its own tables"):
            attempt()
    findings = migrate.doctor(production).findings
    assert ("ps-other-tables", name, "error") in [(each.rule, each.model, each.severity) for each in findings]


@first_released
def test_a_model_for_a_plugin_may_replace_its_namesake(released, tmp_path):
    staging, production, right = prepared(tmp_path, released)
    other = shutil.copytree(production, tmp_path / "other")
    rearranging.copied_over(staging, production)
    assert_same(migrate.predict(production, requests()).outputs, right, 0)

    rearranging.under_another_ps_json(staging, other)
    with pytest.raises(migrate.CheckError, match="doesn't lead to its own tables"):
        migrate.predict(other, requests())


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
def test_tables_may_move_where_ps_json_follows(backend, checkpoint, repo, tmp_path):
    convert(checkpoint, repo, backend=backend)
    right = migrate.predict(repo, requests()).outputs
    moved = (repo / "m/1/tables/0").rename(tmp_path / "fast disk")
    (repo / "ps.json").write_text((repo / "ps.json").read_text().replace("m/1/tables/0", str(moved)))
    assert_same(migrate.predict(repo, requests()).outputs, right, 0)


def test_dense_weights_from_another_day_are_refused(tmp_path):
    staging, production, _ = prepared(tmp_path, backend="cpu")
    shutil.copy(staging / "m/1/model.onnx", production / "m/1")
    with pytest.raises(migrate.CheckError, match=r"model\.onnx is missing or has changed"):
        migrate.predict(production, requests())


def test_triton_serves_a_copy_beside_its_namesake_and_a_folder_by_itself(tmp_path):
    staging, production, right = prepared(tmp_path, backend="cpu")
    theirs = migrate.predict(production, requests()).outputs
    rearranging.copied(staging, production)
    (staging / "ps.json").unlink()
    for repository, answers in (production, {"canary": right, "m": theirs}), (staging, {"m": right}):
        with serving(repository) as server:
            for name, expected in answers.items():
                assert_same(migrate.predict(repository, requests(), name=name, url=server.http_url).outputs, expected)

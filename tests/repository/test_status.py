import json
import shutil

import pytest

import migrate
from migrate.repository.history import exclusive
from migrate.repository.manifest import EngineRecord
from migrate.repository.versions import open_version
from migrate.triton.config import serve_versions
from tests.support.cases import cli
from tests.support.checkpoints import snapshot
from tests.support.converting import SAMPLE, convert, refusal
from tests.support.environment import PROJECT

FROZEN = PROJECT / "tests/product"


def states(model):
    return {each.version: each.state for each in model.versions}


def test_versions_engines_and_what_waits(repo):
    convert(SAMPLE, repo, iteration=1000)
    migrate.update(repo, SAMPLE, engine="skip")
    engine = EngineRecord(tensorrt="10.3.0", gpu="L4", compute_capability="8.9", checksum="", plugin_library=None)
    open_version(repo).amend(engine=engine)
    (repo / "m/1/model.plan").touch()
    before = snapshot(repo.parent)
    with exclusive(repo / "m"):  # As during an update.
        (model,) = json.loads(cli("status", repo, "--json").stdout)["models"]
    assert (model["name"], model["served_version"], model["previous_version"]) == ("m", 1, None)
    assert [(v["state"], v["source"], v["iteration"], v["lacks_engine"]) for v in model["versions"]] == [
        ("served", str(SAMPLE), 1000, False),
        ("waiting", str(SAMPLE), 2000, True),
    ]
    text = cli("status", repo).stdout
    assert "TensorRT 10.3.0 on L4" in text
    assert "not built" in text
    assert snapshot(repo.parent) == before


@pytest.mark.parametrize("root", sorted(FROZEN.glob("format_*/**/repository")), ids=lambda path: path.parent.name)
def test_every_frozen_repository(root):
    status = migrate.status(root)
    folders = sorted(path.name for path in root.iterdir() if path.is_dir())
    assert sorted(each.name for each in (*status.models, *status.others)) == folders
    for model in status.models:
        served = open_version(root, model.name)
        assert (model.served_version, states(model)[served.number]) == (served.number, "served")
    assert "Problem" not in str(status)


def test_an_ensemble_and_an_unconverted_repository():
    status = migrate.status(FROZEN / "format_2/ensemble/repository")
    (model,) = status.models
    assert (model.old_name, [each.workflow_version for each in model.versions]) == ("clicks", [1, 2])
    assert {each.name: each.backend for each in status.others}["clicks_ens"] == "ensemble"
    old = migrate.status(SAMPLE.with_name("legacy_repository"))
    assert (old.models, [(each.name, each.backend) for each in old.others]) == ((), [("dlrm", "hugectr")])
    assert "is a checkpoint" in refusal("status", SAMPLE)
    assert "Name its repository" in refusal("status", FROZEN / "format_1/repository/updated")


def test_damage_to_one_model_hides_no_other(repo):
    shutil.copytree(FROZEN / "format_1/repository", repo)
    assert migrate.status(repo).models[-1].previous_version == 1
    (repo / "updated/2/manifest.json").write_text("{")
    serve_versions(repo / "embedded/config.pbtxt", [7])
    embedded, old, updated = (status := migrate.status(repo)).models
    assert (embedded.served_version, old.served_version) == (None, 1)
    assert states(updated) == {1: "kept", 2: "unreadable"}
    assert str(status).count("Problem") == 2

"""A field that this release doesn't know may change what the others mean."""

import json

import pytest

from tests.support.checkpoints import snapshot
from tests.support.converting import convert, refusal


@pytest.mark.parametrize("place", [(), ("options",), ("source",), ("tables", 0), ("inputs", 1), ("slots", 2)])
def test_an_unknown_field_is_named_and_never_erased(place, checkpoint, repo):
    convert(checkpoint, repo, backend="cpu")
    part = document = json.loads((repo / "m/1/manifest.json").read_text())
    for key in place:
        part = part[key]
    part["later"] = "int4"
    (repo / "m/1/manifest.json").write_text(json.dumps(document))
    before = snapshot(repo)
    for words in ("verify", repo), ("update", repo, checkpoint), ("build", repo, "--runtime", "rtx"):
        assert "later is unknown to this release (upgrade hps-migrate" in refusal(*words)
    assert snapshot(repo) == before

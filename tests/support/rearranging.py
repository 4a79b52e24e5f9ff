"""What people do to repositories by hand. Each puts a model of `staging` into `production`, and returns its name."""

import json
import re
import shutil

from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert


def two_repositories(home, **options):
    """Each has a model m, with tables of the same size from two days' training."""
    for seed, name in enumerate(("staging", "production")):
        convert(write_checkpoint(home / f"for-{name}", graphs.dlrm(), seed=seed), home / name, **options)
    return home / "staging", home / "production"


def as_first_released(repository):
    """Without what later releases record of tables."""
    for path in [repository / "ps.json", *repository.glob("*/*/manifest.json")]:
        document = json.loads(path.read_text())
        for record in document.get("models") or document["tables"]:
            record.pop("table_identities", None)
            record.pop("fingerprints", None)
        path.write_text(json.dumps(document))


def _edit_config(model, pattern, replacement):
    (model / "config.pbtxt").write_text(re.sub(pattern, replacement, (model / "config.pbtxt").read_text(), count=1))


def copied(staging, production):
    _edit_config(shutil.copytree(staging / "m", production / "canary"), 'name: "m"', 'name: "canary"')
    return "canary"


def copied_over(staging, production):
    shutil.rmtree(production / "m")
    shutil.copytree(staging / "m", production / "m")
    return "m"


def copied_as_a_version(staging, production):
    shutil.copytree(staging / "m/1", production / "m/2")
    _edit_config(production / "m", r"versions: \[1\]", "versions: [2]")
    return "m"


def under_another_ps_json(staging, production):
    """That file leads to the other repository's tables."""
    elsewhere = shutil.copytree(production / "m", production.parent / "elsewhere")
    text = (production / "ps.json").read_text()
    (production / "ps.json").write_text(re.sub(r'"[^"]*m/1/tables/', f'"{elsewhere}/1/tables/', text))
    return copied_over(staging, production)


def without_ps_json(staging, production):
    (production / "ps.json").unlink()
    return copied(staging, production)


REARRANGEMENTS = [copied, copied_over, copied_as_a_version, under_another_ps_json, without_ps_json]

"""The compiled step against the `transform` of each NVTabular release, on the workflows of fitting.py."""

import pytest

from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.workflow.samples import sample_request
from migrate.sources.old_repository.workflow.step import write_step
from tests.sources.old_repository.old import has
from tests.sources.old_repository.workflow.steps import FIXTURES, assert_same_reply, recipes_in, unpack

CASES = [
    pytest.param(archive, recipe, id=f"{archive.name.removesuffix('.tar.xz')}-{recipe}")
    for archive in sorted(FIXTURES.glob("*.tar.xz"))
    for recipe in recipes_in(archive)
]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A recipe has the same config and model in most releases."""
    made = {}

    def of(workflow):
        if workflow.interface not in made:
            made[workflow.interface] = workflow.exported(tmp_path_factory.mktemp("exported"))
        return made[workflow.interface]

    return of


@pytest.mark.parametrize(("archive", "recipe"), CASES)
def test_a_workflow_is_reproduced_bit_for_bit_or_its_obstacle_is_named(archive, recipe, exported, tmp_path):
    workflow = unpack(archive, recipe, tmp_path)
    version, chosen = workflow.folder, "cudf" if recipe.startswith("cudf") else None
    written = write_step(version, version / "workflow", *exported(workflow), chosen)
    assert written.kind == workflow.case["result"], written
    if written.kind != "compiled":
        assert has(written.problems or written.notes, workflow.case["says"]), written
        if column := {"raw column": "C1", "trained on raw values": "C2"}.get(workflow.case["says"]):
            assert workflow.case["transformed"][column] == workflow.case["request"][column]
        return
    step = CompiledStep(version)
    assert_same_reply(step.transform(workflow.request()), workflow.reply())
    parts = [slice(0, 1), slice(1, 17), slice(17, 40)]
    for rows, reply in zip(parts, step.transform_all([workflow.request(rows) for rows in parts]), strict=True):
        assert_same_reply(reply, workflow.reply(rows))
    assert step.transform(sample_request(step, 3))["ROWINDEX"].size == 3 * len(workflow.case["cats"]) + 1

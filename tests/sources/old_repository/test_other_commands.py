"""`inspect` and `verify` with an old repository and its protocol."""

import numpy as np

import migrate
from tests.support.cases import Case, cli
from tests.support.converting import refusal

CASE = Case("legacy-repository")


def test_inspect_describes_the_served_version(checkpoint):
    inspection = migrate.inspect(CASE.folder / "repository")
    assert (inspection.name, inspection.iteration) == ("wdl", 2000)
    assert [table.width for table in inspection.tables] == [1, 6]
    assert "wdl" in refusal("inspect", CASE.folder / "repository", "--name", "other")
    assert "old repository" in refusal("inspect", checkpoint, "--name", "wdl")


def test_verify_takes_a_recorded_request_and_reply(repo):
    migrate.convert(CASE.folder / "repository", repo, engine="skip")
    recorded = "--input", CASE.folder / "inputs.npz", "--expected", CASE.folder / "expected.npz"
    assert cli("verify", repo, *recorded).exit_code == 0
    assert not migrate.verify(repo, inputs=CASE.inputs, expected={"OUTPUT0": np.flip(CASE.expected["OUTPUT0"])}).passed
    assert "'OUTPUT0'" in refusal("verify", repo, *recorded[:3], CASE.folder / "inputs.npz")

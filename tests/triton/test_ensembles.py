"""`convert` and `doctor` judge a repository's other models by the same checks."""

import pytest

import migrate
from tests.diagnosis.repositories import chain, python_model
from tests.sources.old_repository.old import add_old_model
from tests.support.editing import edit

GUARDED = "try:\n    import hugectr\nexcept ImportError:\n    pass"


@pytest.mark.parametrize(
    ("second", "rule"),
    [
        ({}, None),
        ({"first_line": GUARDED}, None),
        ({"first_line": "import hugectr"}, "python-imports-hugectr"),
        ({"first_line": "import helper"}, "python-imports-hugectr"),
        ({"dims": "5"}, "ensemble-shape"),
        ({"kind": "FP16"}, "ensemble-type"),
        ({"rows": 4}, "ensemble-batch-size"),
        ({"renamed": True}, "ensemble-wiring"),
    ],
)
def test_convert_reports_what_doctor_would(second, rule, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    add_old_model(old, "m")
    python_model(old, "first")
    python_model(old, "second", **{key: value for key, value in second.items() if key != "renamed"})
    (old / "second/1/helper.py").write_text("import hugectr\n")
    chain(old, "flow", "first", "second")
    if "renamed" in second:
        edit(old / "second/config.pbtxt", '"x"', '"image"')

    problems = " ".join(migrate.convert(old, new, backend="cpu").problems)
    errors = [finding for finding in migrate.doctor(new).findings if finding.severity == "error"]
    assert bool(problems) == bool(errors) == bool(rule)
    if rule:
        cause = next(finding.cause for finding in errors if finding.rule == rule)
        assert cause.replace(f"{new}/", "") in problems

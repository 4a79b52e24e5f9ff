"""Unseen values are those to which NVTabular's own `transform` gave the id that it keeps for them."""

import numpy as np
import pytest

from migrate.sources.old_repository.standalone import unseen_values
from migrate.sources.old_repository.standalone.unseen_values import UnseenValues
from tests.sources.old_repository.workflow.steps import fitted
from tests.sources.old_repository.workflow.test_steps import compiled


@pytest.mark.parametrize("recipe", ["criteo", "strings_and_large_ids", "lists", "combo"])
@pytest.mark.parametrize(("release", "unseen_id"), [("1.8.1", 0), ("23.08.00", 2)])
def test_each_column_is_counted(recipe, release, unseen_id, tmp_path, monkeypatch):
    monkeypatch.setattr(unseen_values, "_MOST_WAITING_BYTES", 2000)
    workflow = fitted(recipe, tmp_path, release)
    step, case, right = compiled(workflow, tmp_path), workflow.case, {}
    step.unseen = UnseenValues(step.settings["program"]["encoded"])
    step.transform_all([workflow.request(slice(7)), {}, workflow.request(slice(7, None))])
    for name in case["cats"]:
        ids = np.hstack(case["transformed"][name])
        # Before 23.06 a null had that id too.
        rows = zip(*(case["request"][source] for source in name.split("_")), strict=True)
        nulls = sum(all(cell is None or cell != cell for cell in row) for row in rows) * (unseen_id == 0)
        right[name] = [len(ids), (ids == unseen_id).sum() - nulls]
    once = step.unseen.totals()
    for _ in range(5):  # Enough that some don't wait to be asked for.
        step.transform(workflow.request())
    assert step.unseen.totals() == [6 * total for total in once]
    assert any(unseen for _, unseen in right.values())
    assert dict(zip(step.unseen.columns, np.reshape(once, (-1, 2)).tolist(), strict=True)) == right

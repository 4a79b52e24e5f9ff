"""Where the old server, or its clients, gave the model other values than training did."""

from collections.abc import Iterable, Iterator, Sequence

from migrate.common.text import listing
from migrate.sources.old_repository.standalone.step_protocol import RawColumn
from migrate.sources.old_repository.workflow.graph import SavedWorkflow
from migrate.sources.old_repository.workflow.hashing import hashed_columns
from migrate.sources.old_repository.workflow.lineage import TracedColumn, ancestry


def old_differences(
    workflow: SavedWorkflow, columns: Sequence[TracedColumn], raw: Sequence[RawColumn]
) -> Iterator[str]:
    """Each is the rest of a sentence about the step."""
    # Before 0.6 the step had no C++ operators and ran on the GPU, and from 23.06 there was none.
    if any((0, 6) <= release < (23, 6) for release in workflow.releases):
        encoded = [each for each in ancestry(columns) if each.node and each.node.operator == "Categorify"]
        hashed = hashed_columns(columns)
        floats = {each.name for each in raw if each.dtype.startswith("float")}
        causes = {
            "ignored Categorify's start_index": [c for c in encoded if c.node and c.node.settings.get("start_index")],
            "ignored Categorify's num_buckets": [each for each in hashed if each in encoded],
            "hashed with pandas, not cuDF": [each for each in hashed if each not in encoded],
        }
        for cause, affected in causes.items():
            if affected:
                yield f"follows training for {_names(affected)}, so answers change: the old step {cause}."
        if cut := [each for each in encoded if any(s.node is None and s.name in floats for s in each.sources)]:
            yield f"matches {_names(cut)} exactly, as training did. The old step cut off any fraction first."
    if lossy := [each.name for each in raw if "int" in each.dtype and each.trained_dtype.startswith("float")]:
        yield (
            f"takes {listing(lossy)} as integers, which can't be missing, though training's could. A client's 0 is "
            "taken for the value 0. To send NaN, make the input TYPE_FP64 in the step and its ensemble."
        )


def _names(columns: Iterable[TracedColumn]) -> str:
    return listing(dict.fromkeys(column.name for column in columns))

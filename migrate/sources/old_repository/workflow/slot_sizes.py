"""The sizes whose running sum a step adds to each slot's ids."""

from pathlib import Path

from migrate.common.notes import action
from migrate.common.text import commas, counted, listing
from migrate.errors import InputError
from migrate.sources.hugectr.preflight import check_slot_sizes
from migrate.sources.hugectr.slot_sizes import sizes_in_json
from migrate.sources.old_repository.workflow.consumer import Consumer
from migrate.sources.old_repository.workflow.refusals import NotServableError

SIZES_FILE = "slot_size_array.json"
_ADVICE = "Pass the training script's slot_size_array as --slot-sizes."


def choose_slot_sizes(
    workflow: Path, cardinalities: list[tuple[str, int | None]], consumer: Consumer, notes: list[str]
) -> list[int]:
    """One for each column: from --slot-sizes, else the saved ones, else the cardinalities."""
    found = tuple(count for _, count in cardinalities if count is not None)
    given = consumer.slot_sizes or _saved_sizes(workflow)
    origin = "--slot-sizes" if consumer.slot_sizes else SIZES_FILE
    if not given:
        if unknown := [name for name, count in cardinalities if count is None]:
            raise NotServableError(f"Its workflow has no cardinality for {listing(unknown)}. {_ADVICE}")
        notes.append(
            action(
                f"takes its offsets from the workflow's cardinalities, as the old step did: {commas(found)}. Check "
                "that the training script's slot_size_array is the same. If it isn't, predictions are wrong: pass it "
                "as --slot-sizes."
            )
        )
    elif len(found) == len(cardinalities) and found != given:
        notes.append(
            f"takes its offsets from {origin}, {commas(given)}, and not from the workflow's cardinalities, "
            f"{commas(found)}. Where the old step used those, its answers change."
        )
    if consumer.slot_sizes:
        by_input = consumer.checkpoint.model.inputs.slot_offsets(consumer.slot_sizes)
        offsets = [offset for own in by_input.values() for offset in own]
        return [end - start for start, end in zip(offsets, [*offsets[1:], sum(consumer.slot_sizes)], strict=True)]
    sizes = given or found
    if len(sizes) != consumer.slot_count:
        raise NotServableError(
            f"It has {counted(len(sizes), 'size')} in {SIZES_FILE}, for {consumer.slot_count} slots. {_ADVICE}"
        )
    try:
        check_slot_sizes(consumer.checkpoint, sizes)
    except InputError:
        raise NotServableError(
            f"It would answer wrongly, as it did before: its slot sizes, {commas(sizes)}, don't give the offsets that "
            f"the model was trained with. {_ADVICE}"
        ) from None
    return list(sizes)


def _saved_sizes(workflow: Path) -> tuple[int, ...] | None:
    return sizes_in_json(path, SIZES_FILE) if (path := workflow / SIZES_FILE).exists() else None

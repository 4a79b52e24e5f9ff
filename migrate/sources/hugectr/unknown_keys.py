"""Keys that a graph's layer doesn't have. Ignoring a misspelt one would put a default in place of its value."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal, get_args, get_origin

from pydantic import AliasChoices, BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from migrate.common.schema import field_path

# HugeCTR reads or writes these, and they have no bearing on a trained model's answers.
_TRAINING_KEYS = frozenset(
    """name type weight_init bias_init gamma_init beta_init factor is_training num_output rate regularizer lambda
    target_weight optimizer is_fixed_length num_samples eval_num_samples compute_config async_wgrad
    fuse_wb""".split()  # noqa: SIM905
)
# People and their tools add these, and never mean a setting of the forward pass by them.
_REMARKS = frozenset("comment comments description doc id meta metadata momentum note notes trainable".split())  # noqa: SIM905
_SIMILAR = 0.75


@dataclass(frozen=True)
class _Key:
    holder: tuple[str | int, ...]
    """The path from the layer to the object that has the key."""
    name: str

    @property
    def item(self) -> tuple[str | int, ...]:
        """Its holder, if that is an item of a list."""
        return self.holder if self.holder and isinstance(self.holder[-1], int) else ()

    def __str__(self) -> str:
        return field_path((*self.holder, self.name[:100]))[1:]


def mistaken_keys(schema: type[BaseModel], entry: dict[str, Any], *, by_value: bool) -> Iterator[str]:
    """A sentence for each unknown key that may have been meant as one that `entry` leaves out.

    That goes by a similar name or, with `by_value`, by a value that would suit a key with a default.
    """
    unknown: dict[_Key, Any] = {}
    absent: dict[_Key, FieldInfo] = {}
    _sort_keys(schema, entry, (), unknown, absent)
    by_item = defaultdict(list)
    for other in absent:
        by_item[other.item].append(other)
    for key, value in unknown.items():
        if _is_remark(key.name):
            continue
        # A key may stand one object too high or too low, but not in another item of a list.
        nearby = by_item[key.item] if key.item else list(absent)
        meant = [other for other in nearby if _similarity(key, other) >= _SIMILAR]
        if by_value and not meant and key.name not in _TRAINING_KEYS:
            meant = [other for other in nearby if _may_replace(key, value, other, absent[other])]
        if meant:
            nearest = max(meant, key=lambda other: _similarity(key, other))
            outcome = "which is missing" if absent[nearest].is_required() else "which would get its default"
            yield f"it has no key {str(key)!r}. The nearest is {str(nearest)!r}, {outcome}"


def _sort_keys(
    schema: type[BaseModel],
    entry: dict[str, Any],
    holder: tuple[str | int, ...],
    unknown: dict[_Key, Any],
    absent: dict[_Key, FieldInfo],
) -> None:
    known = set(_TRAINING_KEYS)
    for name, field in schema.model_fields.items():
        alias = field.validation_alias
        spellings = set(map(str, alias.choices)) if isinstance(alias, AliasChoices) else {name}
        known |= spellings
        if spellings.isdisjoint(entry):
            absent[_Key(holder, name)] = field
        if inner := _inner_schema(field.annotation):
            value = entry.get(name, None if field.is_required() else {})
            for index, item in enumerate(value) if isinstance(value, list) else [(None, value)]:
                if isinstance(item, dict):
                    path = (*holder, name) if index is None else (*holder, name, index)
                    _sort_keys(inner, item, path, unknown, absent)
    for name, value in entry.items():
        if name not in known:
            unknown[_Key(holder, name)] = value
            # Most layers keep their settings in an object, so people write one for those that don't.
            if isinstance(value, dict) and not _is_remark(name):
                unknown |= {_Key((*holder, name), each): value[each] for each in value}


def _inner_schema(annotation: Any) -> type[BaseModel] | None:
    if not get_args(annotation):
        return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
    return next(filter(None, map(_inner_schema, get_args(annotation))), None)


def _similarity(key: _Key, other: _Key) -> float:
    first, second = ("".join(filter(str.isalnum, each.name[:100].lower())) for each in (key, other))
    return SequenceMatcher(None, first, second).ratio()


def _is_remark(name: str) -> bool:
    return name.lower().strip("_#/$ ") in _REMARKS


def _may_replace(key: _Key, value: Any, other: _Key, field: FieldInfo) -> bool:
    if field.is_required():
        return False
    # A training script spells a choice in its own way: act_type=Activation_t.Non is "activation": "None".
    if get_origin(field.annotation) is Literal and key.name.lower().split("_")[0] == other.name[:3]:
        return True
    return _suits(value, field) or (isinstance(value, str) and _suits(value.capitalize(), field))


def _suits(value: Any, field: FieldInfo) -> bool:
    try:
        TypeAdapter(field.rebuild_annotation()).validate_python(value)
    except ValidationError:
        return False
    return value is not None

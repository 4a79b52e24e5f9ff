"""Pydantic building blocks for files that people write by hand."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from migrate.common.text import without_marks
from migrate.errors import InputError

Item = TypeVar("Item")
Parsed = TypeVar("Parsed", bound=BaseModel)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return without_marks(value) if isinstance(value, str) else value


def _moderate(value: float) -> float:
    if not abs(value) <= 1e30:
        raise ValueError("should be a finite number within 1e30 of zero")
    return value


OneOrMany = Annotated[tuple[Item, ...], BeforeValidator(_listed)]
Integer = Annotated[int, BeforeValidator(_number)]
Index = Annotated[Integer, Field(ge=0, lt=2**63)]
Size = Annotated[Integer, Field(gt=0, lt=2**31)]
Real = Annotated[float, BeforeValidator(_number), AfterValidator(_moderate)]


class Schema(BaseModel):
    """Takes numbers and booleans in quotes, and ignores keys that it doesn't know."""

    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())


class StrictSchema(Schema):
    """What this package wrote. A key that it doesn't know may change what the others mean, so it is refused."""

    model_config = Schema.model_config | {"extra": "forbid"}


def parse(schema: type[Parsed], data: Any, where: str, name_field: Callable[[str], str] = str) -> Parsed:
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        problems = [_problem(dict(item), name_field) for item in error.errors()[:3]]
        raise InputError(f"{where}: {'; '.join(problems)}.") from None


def field_path(parts: Iterable[str | int]) -> str:
    """Such as `.layers[0].type`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)


def _problem(item: dict[str, Any], name_field: Callable[[str], str]) -> str:
    path = field_path(item["loc"])
    field = name_field(path.lstrip(".")) if path else ""
    if item["type"] == "missing":
        return f"{field} is missing"
    if item["type"] == "extra_forbidden":
        return f"{field} is unknown to this release (upgrade hps-migrate, or remove it if it was added by hand)"
    rule = "should be an object" if item["type"] == "model_type" else item["msg"]
    for prefix in ("Value error, ", "Input ", "String ", "Tuple ", "List "):
        rule = rule.removeprefix(prefix)
    if not field and item["type"] == "value_error":
        return str(rule)
    found = repr(item["input"])
    return f"{field or 'it'} {rule} (found {found if len(found) < 60 else found[:57] + '...'})"

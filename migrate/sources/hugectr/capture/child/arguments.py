"""Binds a call's arguments as pybind11 does, for signatures that changed from release to release."""

import math
import operator
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from .enums import ENUMS, RELEASES_OF_MEMBER
from .inert import Inert
from .releases import RELEASES, Releases, evidence, span
from .report import report
from .unknown import is_unknown

T = TypeVar("T")
REQUIRED: Any = object()
_MAY_BE_UNKNOWN = ("lr", "seed", "num_workers")
"""Their types are checked, but no graph holds them."""


def _expected(what: str, value: object) -> TypeError:
    return TypeError(f"expected {what}, found {value!r:.80}")


def unused(value: Any) -> Any:
    """For arguments that have no bearing on a trained model's answers."""
    return value


def integer(value: Any) -> int:
    try:
        return int(operator.index(value))
    except TypeError:
        raise _expected("an integer", value) from None


def unused_integer(value: Any) -> int:
    """Unused, but its type helps to tell one release's positional order from another's."""
    return integer(value)


def real(value: Any) -> float:
    """The shortest decimal for the float32 that HugeCTR would hold."""
    if not hasattr(type(value), "__float__") or not abs(float(value)) < 3.4e38:
        raise _expected("a finite number", value)
    packed = struct.pack("f", float(value))
    (single,) = struct.unpack("f", packed)
    roundings = (float(f"{single:.{digits}g}") for digits in range(1, 10))
    return next(r for r in roundings if math.isclose(r, single, rel_tol=1e-6) and struct.pack("f", r) == packed)


def boolean(value: Any) -> bool:
    if isinstance(value, Inert) or not hasattr(type(value), "__bool__"):
        raise _expected("True or False", value)
    return bool(value)


def text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, str):
        raise _expected("a string", value)
    return str(value)


def is_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def list_of(convert: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    def convert_all(value: Any) -> list[T]:
        if not is_sequence(value):
            raise _expected("a list", value)
        return [convert(item) for item in value]

    return convert_all


def one_or_list_of(convert: Callable[[Any], T]) -> Callable[[Any], T | list[T]]:
    return lambda value: list_of(convert)(value) if is_sequence(value) else convert(value)


def pair(value: Any) -> list[int]:
    if len(items := list_of(integer)(value)) != 2:
        raise _expected("a pair of integers", value)
    return items


def instance_of(kind: type[T]) -> Callable[[Any], T]:
    def check(value: Any) -> T:
        if not isinstance(value, kind):
            raise _expected(f"a hugectr.{kind.__name__}", value)
        return value

    return check


def member_of(enum: str) -> Callable[[Any], str]:
    """Converts a member to its name in a graph file."""

    def name(value: Any) -> str:
        member = instance_of(ENUMS[enum])(value).name
        evidence.narrow(RELEASES_OF_MEMBER.get(member, span()))
        return "None" if member == "Non" else member

    return name


@dataclass(frozen=True)
class Parameter:
    name: str
    convert: Callable[[Any], Any] = unused
    default: Any = None
    since: str = RELEASES[0]
    until: str = RELEASES[-1]

    @property
    def releases(self) -> Releases:
        return span(self.since, self.until)


def required(name: str, convert: Callable[[Any], Any] = unused) -> Parameter:
    return Parameter(name, convert, REQUIRED)


def unused_parameters(names: str, since: str = RELEASES[0], until: str = RELEASES[-1]) -> list[Parameter]:
    return [Parameter(name, since=since, until=until) for name in names.split()]


class Signature:
    """The parameters of all releases, in an order that agrees with each release's own."""

    def __init__(self, name: str, *parameters: Parameter) -> None:
        self.name = name
        self.parameters = {parameter.name: parameter for parameter in parameters}
        self._orders = {release: tuple(p.name for p in parameters if release in p.releases) for release in RELEASES}

    def given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The converted value of each argument that the call passed."""
        for name in kwargs:
            if name not in self.parameters:
                raise TypeError(f"{self.name}() has no argument {name!r} in any HugeCTR release")
            evidence.narrow(self.parameters[name].releases)
        values = self._convert(kwargs)
        values |= self._positional(args, kwargs) if args else {}
        missing = [name for name, p in self.parameters.items() if p.default is REQUIRED and name not in values]
        if missing:
            raise TypeError(f"{self.name}() needs {', '.join(missing)}")
        return values

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return self.with_defaults(self.given(args, kwargs))

    def with_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        return {name: given.get(name, p.default) for name, p in self.parameters.items()}

    def _convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        values = {}
        for name, value in arguments.items():
            try:
                skipped = name in _MAY_BE_UNKNOWN and is_unknown(value)
                values[name] = value if skipped else self.parameters[name].convert(value)
            except TypeError as error:
                raise TypeError(f"{self.name}(), argument {name}: {error}") from None
        return values

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        orders: dict[tuple[str, ...], set[str]] = {}
        for release, order in self._orders.items():
            names = order[: len(args)]
            if len(names) == len(args) and not kwargs.keys() & names:
                orders.setdefault(names, set()).add(release)

        readings = []
        problem = TypeError(f"{self.name}() got too many positional arguments, or one of them twice")
        for names, releases in orders.items():
            try:
                readings.append((frozenset(releases), self._convert(dict(zip(names, args, strict=True)))))
            except TypeError as error:
                problem = error
        if not readings:
            raise problem

        readings = [reading for reading in readings if evidence.allows(reading[0])] or readings
        evidence.narrow(frozenset().union(*(releases for releases, _ in readings)))
        meanings = [
            {
                name: value
                for name, value in values.items()
                if self.parameters[name].convert not in (unused, unused_integer)
            }
            for _, values in readings
        ]
        if any(meaning != meanings[0] for meaning in meanings):
            report.stop(
                f"the {len(args)} positional arguments of {self.name}() mean different things in different "
                "HugeCTR releases. Pass them by keyword"
            )
        return readings[-1][1]


class Record:
    """A HugeCTR class that only holds its constructor's arguments."""

    signature: ClassVar[Signature]

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.given = self.signature.given(args, kwargs)
        self.values = self.signature.with_defaults(self.given)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["values"][name]
        except KeyError:
            raise AttributeError(f"hugectr.{type(self).__name__} has no attribute {name!r}") from None

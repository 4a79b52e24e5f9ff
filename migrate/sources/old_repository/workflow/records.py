"""Reads a pickle as inert records. Nothing that it names is imported or called.

The standard unpickler is not used even with its lookups replaced: it allocates whatever a memo index or a length asks
for, and hashes keys of any depth, which ends the process.
"""

import io
import pickletools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.common.text import size
from migrate.errors import InputError, os_errors_as

MAX_BYTES = 1_000_000_000
MAX_OPCODES = 20_000_000
MAX_DEPTH = 2_000
_MAX_KEY_PARTS = 200
_MAX_NESTED_ITEMS = 20_000
_MAX_COMPOUND_KEYS = 5_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True, slots=True)
class Name:
    """A class or function that the pickle refers to, with its module."""

    path: str


@dataclass(eq=False, repr=False, slots=True)
class PickleRecord:
    """An object that the pickle would have made, or a call that it would have run."""

    maker: Any
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    entries: dict[Any, Any] = field(default_factory=dict)

    @property
    def path(self) -> str:
        """Empty where the maker is itself in the pickle, as a class from a notebook is."""
        return self.maker.path if isinstance(self.maker, Name) else ""

    @property
    def kind(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def fields(self) -> dict[Any, Any]:
        return self.state if isinstance(self.state, dict) else {}


@dataclass(frozen=True)
class Pickle:
    root: Any
    dropped: list[PickleRecord]
    """Calls whose result isn't kept. cloudpickle gives a function its closure in one."""
    packages: set[str]
    """Those that unpickling would import."""


def read_pickle(path: Path) -> Pickle:
    with os_errors_as(InputError, "read the workflow"), path.open("rb") as file:
        data = file.read(min(path.stat().st_size, MAX_BYTES) + 1)
    try:
        return parse_pickle(data)
    except InputError as error:
        raise InputError(f"{path} {error}") from None


def parse_pickle(data: bytes) -> Pickle:
    """Sets become lists. Raises InputError."""
    if len(data) > MAX_BYTES:
        raise InputError(f"is over the limit of {size(MAX_BYTES)}.")
    if not data.startswith(b"\x80"):
        raise InputError("is not a pickle of protocol 2 or later.")
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(io.BytesIO(data))):
            if count == MAX_OPCODES:
                raise InputError(f"is over the limit of {MAX_OPCODES:,} instructions.")
            machine.run(opcode.name, argument)
        return Pickle(machine.stack.pop(), machine.dropped, machine.packages)
    except (ValueError, LookupError, TypeError, OverflowError):
        raise InputError("is damaged or cut short.") from None


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.dropped: list[PickleRecord] = []
        self.packages: set[str] = set()
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._nested: dict[int, tuple[int, tuple[Any, ...]]] = {}
        self._repeated_bytes = self._compound_keys = 0

    def run(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        if opcode in _LITERALS:
            stack.append(argument)
        elif opcode == "MEMOIZE":
            self._memo[len(self._memo)] = stack[-1]
        elif opcode in ("BINGET", "LONG_BINGET"):
            stack.append(self._repeated(self._memo[argument]))
        elif opcode in ("BINPUT", "LONG_BINPUT"):
            self._memo[argument] = stack[-1]
        elif opcode in _CONSTANTS:
            stack.append(_CONSTANTS[opcode])
        elif opcode in _TUPLE_SIZES:
            stack.append(self._tuple(self._take(_TUPLE_SIZES[opcode])))
        elif opcode not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
            self._structure(opcode, argument)

    def _structure(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "MARK":
                if len(self._outer) == MAX_DEPTH:
                    raise InputError(f"is nested deeper than the limit of {MAX_DEPTH:,} levels.")
                self._outer.append(self.stack)
                self.stack = []
            case "EMPTY_LIST" | "EMPTY_SET":
                self.stack.append([])
            case "EMPTY_DICT":
                self.stack.append({})
            case "TUPLE" | "FROZENSET":
                marked = self._marked()
                self.stack.append(self._tuple(marked))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                added = self._take(1) if opcode == "APPEND" else self._marked()
                top = self.stack[-1]
                list.extend(top.items if isinstance(top, PickleRecord) else top, added)
            case "SETITEM" | "SETITEMS":
                added = self._take(2) if opcode == "SETITEM" else self._marked()
                top = self.stack[-1]
                pairs = zip(map(self._key, added[::2]), added[1::2], strict=True)
                dict.update(top.entries if isinstance(top, PickleRecord) else top, pairs)
            case "GLOBAL":
                self._name(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                self._name(".".join(self._take(2))[:1000])
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, args, *_ = self._take(3 if opcode == "NEWOBJ_EX" else 2)
                if not isinstance(args, tuple):
                    raise TypeError
                self.stack.append(PickleRecord(maker, args))
            case "BUILD":
                state = self.stack.pop()
                if not isinstance(self.stack[-1], PickleRecord):
                    raise TypeError
                self.stack[-1].state = state
            case "POP" | "POP_MARK":
                popped = self._take(1) if opcode == "POP" and self.stack else self._marked()
                self.dropped += [each for each in popped if isinstance(each, PickleRecord)]
            case _:
                raise InputError(f"has the instruction {opcode}, which NVTabular doesn't write.")

    def _name(self, path: str) -> None:
        self.packages.add(path.partition(".")[0])
        self.stack.append(Name(path))

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        marked, self.stack = self.stack, self._outer.pop()
        return marked

    def _repeated(self, value: Any) -> Any:
        """Two bytes repeat a string of any length, and whoever reads the records reads it each time."""
        if isinstance(value, str | bytes | bytearray):
            self._repeated_bytes += len(value)
            if self._repeated_bytes > MAX_BYTES:
                raise InputError(f"repeats strings beyond the limit of {size(MAX_BYTES)}.")
        return value

    def _tuple(self, items: list[Any]) -> tuple[Any, ...]:
        """Hashing a tuple visits all that it holds, however deep and however often repeated."""
        made = tuple(items)
        if nested := sum(self._size(each) for each in made if isinstance(each, tuple)):
            if nested > _MAX_NESTED_ITEMS:
                raise InputError(f"has tuples within tuples beyond the limit of {_MAX_NESTED_ITEMS:,} items.")
            self._nested[id(made)] = nested, made  # Kept, so that no other tuple gets its id.
        return made

    def _size(self, made: tuple[Any, ...]) -> int:
        return len(made) + (self._nested[id(made)][0] if id(made) in self._nested else 0)

    def _key(self, key: Any) -> Any:
        """Any number of tuples, or of long integers, can have one hash, and then each is compared with all."""
        if isinstance(key, tuple) and self._size(key) > _MAX_KEY_PARTS:
            raise InputError(f"has a dictionary key of over {_MAX_KEY_PARTS} parts.")
        if isinstance(key, tuple) or (isinstance(key, int) and key.bit_length() > 64):
            self._compound_keys += 1
            if self._compound_keys > _MAX_COMPOUND_KEYS:
                raise InputError(f"has over {_MAX_COMPOUND_KEYS:,} dictionary keys that are tuples or long integers.")
        return key

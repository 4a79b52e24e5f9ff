"""A value that capture can't have: from a missing package, a shell line, or a statement that was skipped."""

import contextlib
import dis
import sys
from types import FunctionType
from typing import Any, NoReturn

from .report import is_own_file, is_users_file, report

CHANGING_METHODS = frozenset({"add", "append", "extend", "insert", "pop", "remove", "setdefault", "update"})


class Undecided(BaseException):
    """An Unknown had to be a real value. It is no Exception, so that `except Exception` doesn't pick a fallback."""


raised: list[Undecided] = []
"""Those of the running statement. A bare `except` can swallow one, but can't take it off this list."""


def undecided(reason: str) -> NoReturn:
    raised.append(Undecided(reason))
    raise raised[-1]


def handled(error: Undecided) -> str:
    """Its reason. It no longer counts against the running statement."""
    raised.remove(error)
    return str(error)


def check_decided() -> None:
    if raised:
        raise raised[0]


class Unfinished:
    """The base of what goes into a graph step by step. A missing function that is given one might add a step."""

    is_final = False


class Unknown:
    """Whatever is computed from it is unknown too. It refuses to be a number, text, a condition or a sequence."""

    def __init__(self, reason: str) -> None:
        vars(self)["_unknown_because"] = reason

    def __call__(self, /, *args: Any, **kwargs: Any) -> "Unknown":
        if any(issubclass(type(value), Unfinished) and not value.is_final for value in (*args, *kwargs.values())):
            self._refuse()
        for value in (*args, *kwargs.values()):
            if type(value) is FunctionType and _changes_its_surroundings(value):
                report.doubt(
                    f"`{value.__name__}` was handed to a missing package and never called. The graph assumes that "
                    "the model doesn't depend on what it changes."
                )
        return self

    def __getattr__(self, name: str) -> "Unknown":
        if name.startswith("__array"):  # NumPy would wrap it in an array, whose size is then a real number.
            self._refuse()
        if name in ("__wrapped__", "__set_name__", "__isabstractmethod__"):
            raise AttributeError(name)
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What isinstance() asks for."""
        if not is_own_file(sys._getframe(1).f_code.co_filename):
            self._refuse()
        return Unknown

    def __exit__(self, *_: object) -> None:
        pass

    def _same(self, *_: object) -> "Unknown":
        return self

    def _refuse(self, *_: object) -> NoReturn:
        undecided(reason_of(self))


_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_DERIVED = "eq ne lt le gt ge neg pos abs invert round getitem setitem delitem setattr enter"
_DECISIVE = "bool len iter next contains index int float complex str repr format bytes hash fspath mro_entries dir"
for _name in (*_ARITHMETIC.split(), *(f"r{name}" for name in _ARITHMETIC.split()), *_DERIVED.split()):
    setattr(Unknown, f"__{_name}__", Unknown._same)
for _name in _DECISIVE.split():
    setattr(Unknown, f"__{_name}__", Unknown._refuse)


def _changes_its_surroundings(function: FunctionType) -> bool:
    code = function.__code__
    steps = list(dis.get_instructions(code)) if is_users_file(code.co_filename) else []
    if any(
        step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in steps
    ):
        return True
    outer = [function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            outer.append(cell.cell_contents)
    changes = any(step.opname == "STORE_SUBSCR" for step in steps) or CHANGING_METHODS.intersection(code.co_names)
    return bool(steps and changes) and any(issubclass(type(value), (list, dict, set, Unfinished)) for value in outer)


def is_unknown(value: object) -> bool:
    return type(value) is Unknown


def reason_of(value: object) -> str:
    return str(vars(value)["_unknown_because"])

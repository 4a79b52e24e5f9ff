"""A value that capture can't have: from a missing package, a shell line, or a statement that was skipped."""

import sys
from typing import Any, NoReturn

from .report import is_own_file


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


def is_unknown(value: object) -> bool:
    return type(value) is Unknown


def reason_of(value: object) -> str:
    return str(vars(value)["_unknown_because"])

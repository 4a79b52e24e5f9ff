"""Loads the native store, which is plugins/hps's index and rows with plugins/host's pooling, or says why it can't."""

import ctypes
import os
import sys
from collections.abc import Iterable
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int64, c_uint, c_uint8, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from itertools import count, takewhile

from migrate.common.reports import command_line
from migrate.common.text import listing
from migrate.errors import InputError, MachineError
from migrate.repository.versions import Version
from migrate.tables.native_build import ANY_LIBRARY, HOME, library_name

NATIVE_VARIABLE = "HPS_MIGRATE_NATIVE"
"""0 turns the native store off. The name of an instruction set chooses that over the processor's best."""


class PoolRequest(ctypes.Structure):
    """As in plugins/hps/pooling.hpp."""

    _fields_ = (
        *((name, c_void_p) for name in ("keys", "weights", "divisors", "bags", "output")),
        ("samples", c_uint64),
        *((name, c_uint32) for name in ("columns", "divisor_columns", "bag_count", "places")),
        ("keys_are_int64", c_bool),
        ("mean", c_bool),
    )


@dataclass(frozen=True)
class NativeLibrary:
    functions: ctypes.CDLL
    instruction_sets: tuple[str, ...]
    """Those that this processor has, best first."""

    def chosen_instructions(self) -> int:
        if (named := os.environ.get(NATIVE_VARIABLE, "")) in ("", "1"):
            return 0
        if named not in self.instruction_sets:
            raise InputError(f"{NATIVE_VARIABLE} should be 0, 1 or one of {', '.join(self.instruction_sets)}.")
        return self.instruction_sets.index(named)


def native_library() -> NativeLibrary | None:
    found = _find()
    return found if isinstance(found, NativeLibrary) else None


def why_not_native() -> str | None:
    """The cause and its remedy, if lookups are left to NumPy."""
    found = _find()
    return found if isinstance(found, str) else None


def numpy_notes(versions: Iterable[Version]) -> list[str]:
    """What the lack of the native store costs, if it does any of these."""
    served_here = [each for each in versions if each.manifest.options.reads_own_files]
    names = dict.fromkeys(each.name for each in served_here if not each.target.embeds_tables)
    if not names or not (reason := why_not_native()):
        return []
    return [
        f"The lookups of {listing(names)} run on NumPy. The answers agree, but a model that pools many keys "
        f"takes several times as long. {reason}"
    ]


def _find() -> NativeLibrary | str:
    return f"{NATIVE_VARIABLE} is 0. Unset it." if os.environ.get(NATIVE_VARIABLE) == "0" else _load()


@cache
def _load() -> NativeLibrary | str:
    build = command_line(sys.executable or "python", "-m", "migrate.tables.native_build")
    try:
        path = HOME / library_name()
    except MachineError as error:
        return str(error)
    if not path.exists():
        state = "was built from other sources" if any(HOME.glob(ANY_LIBRARY)) else "was not built at installation"
        return f"The native store {state}. With a C++ compiler (apt-get install g++), run: {build}"
    try:
        return _declared(ctypes.CDLL(str(path)))
    except (OSError, AttributeError) as error:
        return f"The native store can't be loaded ({error}). Remove that file, and run: {build}"


def _declared(library: ctypes.CDLL) -> NativeLibrary:
    table = [c_void_p, c_void_p, c_uint64, c_uint32, c_uint8, c_float]
    for function, result, arguments in (
        (library.hps_instruction_set, c_char_p, [c_uint]),
        (library.hps_index_build, c_char_p, [c_void_p, c_uint64, c_uint, POINTER(c_void_p)]),
        (library.hps_index_free, None, [c_void_p]),
        (library.hps_index_find, None, [c_void_p, c_void_p, c_uint64, c_void_p]),
        (library.hps_interact, c_char_p, [c_void_p, c_void_p, c_void_p, c_uint64, c_uint32, c_uint32, c_uint]),
        (library.hps_pool, c_char_p, [*table, POINTER(PoolRequest), c_uint, c_uint, c_void_p, c_int64, c_void_p]),
    ):
        function.restype, function.argtypes = result, arguments  # type: ignore[assignment]
    names = takewhile(bool, map(library.hps_instruction_set, count()))
    return NativeLibrary(library, tuple(name.decode() for name in names))

"""Stand-ins for what a script calls but a graph doesn't depend on: loggers, data generators, inference."""

import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .report import is_users_file, report


class Inert:
    """Takes any call or attribute. It is no number, string or list, so it can't get into a graph."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, /, *args: Any, **kwargs: Any) -> "Inert":
        return self

    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("_"):
            raise AttributeError(name)
        return Inert(f"{self._name}.{name}")

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return (InertBase,)

    def __repr__(self) -> str:
        return f"<stand-in for {self._name}>"

    def __bool__(self) -> bool:
        return self._assumed(True)

    def __eq__(self, other: object) -> bool:
        return self is other or self._assumed(False)

    def __ne__(self, other: object) -> bool:
        return self is not other and self._assumed(True)

    __hash__ = object.__hash__

    def _assumed(self, answer: bool) -> bool:
        if is_users_file(sys._getframe(2).f_code.co_filename):
            report.warn(f"{self._name} is a stand-in, and this test of it was taken to be {answer}.")
        return answer


class InertBase:
    """The base of a script's class that derives from an inert one."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Inert:
        return getattr(Inert(type(self).__name__), name)  # type: ignore[no-any-return]


class InertModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(Inert(self.__name__), name)


class InertPackages(MetaPathFinder, Loader):
    """Serves these packages and everything in them, whether they are installed or not."""

    def __init__(self, *names: str) -> None:
        self._prefixes = tuple(f"{name}." for name in names)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        served = f"{fullname}.".startswith(self._prefixes)
        return ModuleSpec(fullname, self, is_package=True) if served else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return InertModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def register(module: ModuleType, **members: Any) -> ModuleType:
    """Make `module` importable. Its parent, if it has one, must have been imported."""
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(module.__name__, None, is_package=True))
    sys.modules[module.__name__] = module
    parent, _, name = module.__name__.rpartition(".")
    if parent:
        setattr(sys.modules[parent], name, module)
    return module

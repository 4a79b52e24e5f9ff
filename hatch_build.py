"""Puts the native store into a wheel, or beside the sources for an editable install, if it can be compiled."""

import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeStoreHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from migrate.errors import MachineError
        from migrate.tables.native_build import HOME, build_library

        self._scratch = tempfile.TemporaryDirectory()
        try:
            library = build_library(HOME if version == "editable" else Path(self._scratch.name))
        except MachineError as error:
            self.app.display_warning(f"{error}\nLookups on the CPU will use NumPy, which is slower.")
            return
        if version != "editable":
            # It is loaded with ctypes, so one wheel suits every Python.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
            build_data["force_include"][str(library)] = f"migrate/tables/{library.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

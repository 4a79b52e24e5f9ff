"""Where a model will run. Other code asks a Target what follows from that, and never which one it is."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

INT32_MAX = 2**31 - 1
WHOLE_REPOSITORY = (
    "A model for a plugin or for Redis needs its whole repository copied or mounted, and not only its own folder, "
    "which is all that Triton downloads from cloud storage."
)


@dataclass(frozen=True)
class Target:
    key_dtype: Literal["int32", "int64"] = "int64"
    triton_backend: Literal["tensorrt", "python", "onnxruntime"] = "tensorrt"
    embeds_tables: bool = False
    """Whether lookups are standard ONNX, with no HPS_TRT node and no entry in ps.json."""
    ships_plugin: bool = False
    """Whether the engine's plugin is built by this package, and lies in the repository."""
    installed_plugin: Path | None = None
    """Where the serving image keeps the plugin. NVIDIA documents only LD_PRELOAD for loading its own."""
    writes_for_hps: bool = False
    """Whether the files must suit NVIDIA's HPS: absolute paths, no negative key, and no entry before its tables."""

    @property
    def has_engine(self) -> bool:
        """False where Triton runs the ONNX itself, on the CPU."""
        return self.triton_backend == "tensorrt"

    @property
    def needs_plugin(self) -> bool:
        return self.has_engine and not self.embeds_tables

    @property
    def runs_our_code(self) -> bool:
        """Whether the server imports this package, through the version's model.py."""
        return self.triton_backend == "python"

    @property
    def flag(self) -> str:
        return f"--backend {'cpu' if self.runs_our_code else self.triton_backend}"

    @property
    def runs_hps(self) -> bool:
        """NVIDIA's HPS loads the files of every entry whenever it starts, in an engine's build too."""
        return self.writes_for_hps and self.has_engine

    @property
    def can_reload(self) -> bool:
        """NVIDIA's HPS reads ps.json once."""
        return not self.runs_hps

    def launch_settings(self, library: Path | str | None) -> tuple[dict[str, str], list[str]]:
        """The environment and flags with which Triton loads the plugin."""
        if library is None:
            return {}, []
        if self.installed_plugin:
            return {"LD_PRELOAD": str(library)}, []
        return {}, [f"--backend-config=tensorrt,plugins={library}"]


PLUGINS = {
    "bundled": Target(ships_plugin=True),
    "merlin": Target("int32", installed_plugin=Path("/usr/local/hps_trt/lib/libhps_plugin.so"), writes_for_hps=True),
}


def choose_target(backend: str, lookup: str, plugin: str) -> Target:
    """The CPU backend runs the very files that the engine would be built from."""
    target = Target(embeds_tables=True) if lookup == "embedded" else PLUGINS[plugin]
    if backend == "tensorrt":
        return target
    return replace(target, triton_backend="python" if backend == "cpu" else "onnxruntime", ships_plugin=False)


def absent_key(highest: int) -> int:
    """An INT32 key that a table for NVIDIA's HPS doesn't hold. Never -1, which marks an empty place in its cache."""
    return highest + 1 if highest < INT32_MAX else -2


def plugin_for(key_dtype: str) -> str:
    """The key type is all that a ps.json says of its plugin."""
    return next(name for name, target in PLUGINS.items() if target.key_dtype == key_dtype)

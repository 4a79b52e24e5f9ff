"""`build` and `build-plugin`: the steps that belong on the GPU host."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from migrate.api.urls import takes_urls
from migrate.common.files import StrPath, absolute
from migrate.common.paths import check_local, check_output_folder, check_utf8
from migrate.common.reports import Block, Command, Report, command_line
from migrate.common.text import counted, size
from migrate.common.working_copies import fetch
from migrate.deploy.engines import build_with_rtx, publish_engine
from migrate.deploy.launch import next_command, tritonserver_command
from migrate.engine import plugin_build
from migrate.errors import InputError
from migrate.repository.history import waiting_version
from migrate.repository.staging import staging
from migrate.repository.versions import PLAN_FILE, RTX_FILE, Version, open_version
from migrate.verification.comparison import Comparison

Runtime = Literal["tensorrt", "rtx"]


class Build(Report):
    name: str
    version: int
    runtime: Runtime
    runtime_version: str
    engine: Path | None
    """None where TensorRT-RTX only checked that the network builds."""
    engine_bytes: int
    plugin_nodes_cut: int
    comparison: Comparison | None
    next_commands: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        builder = f"{'TensorRT-RTX' if self.runtime == 'rtx' else 'TensorRT'} {self.runtime_version}"
        yield f"{builder} built {self.name} version {self.version}: {size(self.engine_bytes)}."
        if self.engine is None:
            yield (
                f"It has no plugins, so {counted(self.plugin_nodes_cut, 'HPS_TRT node')} had to be cut out. This shows "
                "that the rest of the network builds. The engine was not run or saved."
            )
        elif self.runtime == "rtx":
            yield f"Saved the whole engine as {self.engine}. It has not been run, and Triton can't load it."
        if self.comparison:
            yield from self.comparison.blocks()
            yield f"Saved {self.engine}. Next, start Triton:"
        elif self.next_commands:
            yield "For Triton's engine, run this on the GPU host, inside the serving image:"
        yield from map(Command, self.next_commands)


class PluginBuild(Report):
    library: Path
    tensorrt_major: int | None

    def blocks(self) -> Iterator[Block]:
        yield f"Built {self.library} for TensorRT {self.tensorrt_major}. Use it with:"
        yield Command(command_line("hps-migrate", "build", "REPO", "--plugin-library", self.library))


@takes_urls(changes="repository")
def build(
    repository: StrPath,
    *,
    name: str | None = None,
    model_version: int | None = None,
    runtime: Runtime = "tensorrt",
    serve_root: StrPath | None = None,
    plugin_library: StrPath | None = None,
    unfused: bool = False,
    fused: bool = False,
) -> Build:
    """Build a model's engine, verify it and publish it.

    By default that is the version that `update` left waiting for an engine, which is then served, or else the
    one being served. `runtime="rtx"` needs no GPU, and checks that the network builds. `unfused` leaves
    each lookup as an HPS_TRT node, with its pooling in TensorRT's own layers. Later builds and updates
    keep that choice, until `fused` undoes it.
    """
    if runtime not in ("tensorrt", "rtx"):
        raise InputError(f"--runtime should be tensorrt or rtx, not {runtime!r}.")
    if fused and unfused:
        raise InputError("Give --fused or --unfused, not both.")
    check_local(serve_root, plugin_library)
    version = open_version(repository, name, model_version)
    for path in version.folder, serve_root, plugin_library:
        check_utf8(path, "a model's settings")
    waiting = waiting_version(version.repository, version.name)
    version = waiting if waiting and model_version is None else version
    fetch(version.folder)
    if runtime == "rtx":
        return _check_with_rtx(version)
    tools, comparison = publish_engine(
        version,
        absolute(serve_root) if serve_root else None,
        absolute(plugin_library) if plugin_library else None,
        fuse=fused if fused or unfused else None,
    )
    plan = version.folder / PLAN_FILE
    return Build(
        name=version.name,
        version=version.number,
        runtime=runtime,
        runtime_version=tools.toolkit.version,
        engine=plan,
        engine_bytes=plan.stat().st_size,
        plugin_nodes_cut=0,
        comparison=comparison,
        next_commands=(tritonserver_command(version),),
    )


def build_plugin(output: StrPath, *, tensorrt_include: StrPath | None = None) -> PluginBuild:
    """Compile the bundled HPS_TRT plugin into `output`/libhps_plugin.so."""
    check_output_folder(absolute(output), "--output")
    library = plugin_build.build_plugin(absolute(output), absolute(tensorrt_include) if tensorrt_include else None)
    return PluginBuild(library=library, tensorrt_major=plugin_build.plugin_tensorrt_major(library))


def _check_with_rtx(version: Version) -> Build:
    with staging(version.repository, version.name) as scratch:
        rtx_version, engine_bytes, cut = build_with_rtx(version, scratch)
    return Build(
        name=version.name,
        version=version.number,
        runtime="rtx",
        runtime_version=rtx_version,
        engine=None if cut else version.folder / RTX_FILE,
        engine_bytes=engine_bytes,
        plugin_nodes_cut=cut,
        comparison=None,
        next_commands=(next_command(version),) if version.lacks_engine else (),
    )

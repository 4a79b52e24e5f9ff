"""Gives a model version its engine, which is verified before it is published."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx

from migrate.common.checksums import checksum
from migrate.common.files import locked, temporary_beside
from migrate.common.notes import routine
from migrate.common.reports import command_line
from migrate.common.working_copies import fetch
from migrate.deploy.memory import MemoryNeed
from migrate.engine import trtexec
from migrate.engine.builder import build_engine, timing_cache_path
from migrate.engine.plugin_build import build_plugin, is_current, plugin_fault, pools_lookups
from migrate.engine.toolkit import (
    EngineUnavailableError,
    Gpu,
    NotGpuHostError,
    Toolkit,
    cuda,
    cuda_runtime,
    find_gpu,
    find_toolkit,
    import_rtx,
    load_plugin,
)
from migrate.errors import CheckError, InputError, MachineError
from migrate.graph.fusion import fused
from migrate.graph.onnx_errors import onnx_errors
from migrate.graph.plugin_nodes import plugin_calls, set_ps_config_file, set_table_identities, with_stand_ins
from migrate.graph.pooled_nodes import pooled_calls
from migrate.options import Options
from migrate.repository.history import changing, promote, waiting_version
from migrate.repository.manifest import EngineRecord
from migrate.repository.new_files import install
from migrate.repository.ps_config import move_serve_root, read_ps
from migrate.repository.staging import staging
from migrate.repository.versions import (
    ONNX_FILE,
    PLAN_FILE,
    PLUGIN_FILE,
    PROBE_FILE,
    PS_FILE,
    RTX_FILE,
    Version,
    check_serve_root,
    model_names,
    served_version,
    versions_of,
)
from migrate.repository.volatile_db import redis_block
from migrate.runners.base import Runner
from migrate.runners.gpu import open_engine
from migrate.tables.store import TableStore, file_store, open_store, store_to_read
from migrate.verification.comparison import Comparison, compare
from migrate.verification.probe import read_probe

EngineMode = Literal["auto", "required", "skip"]


@dataclass(frozen=True)
class BuildTools:
    """What this machine offers for building one model's engine."""

    toolkit: Toolkit
    gpu: Gpu
    plugin: Path | None

    def build(self, version: Version, onnx_path: Path, plan: Path) -> None:
        toolkit, options = self.toolkit, version.manifest.options
        precision, cache = options.precision, timing_cache_path(f"{toolkit.version}-{self.gpu.compute_capability}")
        if toolkit.bindings:
            cuda(cuda_runtime().cudaSetDevice(options.gpus[0]))
            if self.plugin:
                load_plugin(toolkit.bindings, self.plugin)
            build_engine(
                toolkit.bindings, onnx_path, plan, version.manifest.profile, precision=precision, timing_cache=cache
            )
        else:
            free = {
                spec.name: version.manifest.profile[spec.name] for spec in version.manifest.inputs if -1 in spec.dims
            }
            arguments = trtexec.build_arguments(toolkit, onnx_path, plan, free, precision=precision)
            trtexec.run(toolkit, [*arguments, *trtexec.timing_cache_arguments(cache)], options.gpus[0], self.plugin, {})

    def open(self, store: TableStore, plan: Path) -> Runner:
        return open_engine(self.toolkit, store, plan, self.plugin, briefly=True)


def find_build_tools(options: Options, repository: Path, scratch: Path, plugin_library: Path | None) -> BuildTools:
    """Raise EngineUnavailableError for anything that the machine lacks. A missing plugin is built in `scratch`."""
    if plugin_library is not None and not plugin_library.is_file():
        raise InputError(f"--plugin-library {plugin_library} is not a file. hps-migrate build-plugin makes one.")
    toolkit, gpu = find_toolkit(), find_gpu(options.gpus[0])
    if toolkit.major < 10 and options.target.key_dtype == "int64":
        raise EngineUnavailableError(
            f"TensorRT {toolkit.version} has no INT64 inputs. Use TensorRT 10 or 11, or convert with --plugin merlin."
        )
    if options.target.ships_plugin:
        # One library serves all the repository's models.
        redis = bool(options.redis or redis_block(read_ps(repository) or {}))
        return BuildTools(toolkit, gpu, _bundled_plugin(toolkit, repository, scratch, plugin_library, redis=redis))
    installed = options.target.installed_plugin
    if (plugin := installed and (plugin_library or installed)) and not plugin.is_file():
        raise EngineUnavailableError(
            f"Merlin's plugin is not at {plugin}. Run this in a merlin-hugectr image, or name it with --plugin-library."
        )
    return BuildTools(toolkit, gpu, plugin)


def build_tools_for(
    mode: EngineMode, options: Options, repository: Path, scratch: Path, plugin_library: Path | None
) -> tuple[BuildTools | None, list[str]]:
    """The tools that --engine asks for, or else the reason why there is none."""
    if mode not in ("auto", "required", "skip"):
        raise InputError(f"--engine should be auto, required or skip, not {mode!r}.")
    if mode == "required" and not options.target.has_engine:
        raise InputError(f"{options.target.flag} has no engine, so --engine required can't apply.")
    if mode == "skip" or not options.target.has_engine:
        return None, []
    if mode == "auto" and options.redis and options.target.runs_hps:
        return None, ["No engine was built. Merlin's plugin would connect to Redis while it is built."]
    try:
        tools = find_build_tools(options, repository, scratch, plugin_library)
    except EngineUnavailableError as error:
        if mode == "required":
            raise
        note = f"No engine was built here. {error}"
        return None, [routine(note) if isinstance(error, NotGpuHostError) else note]
    _check_loads_fused_engines(tools, options, repository)
    return tools, []


def stays_fused(version: Version) -> bool:
    """Whether a new engine is fused by default: as the version's last one was, or else as the served one is."""
    engine = version.manifest.engine or served_version(version.repository, version.name).manifest.engine
    return engine is None or engine.pooling != "unfused"


def publish_engine(
    version: Version, serve_root: Path | None, library: Path | None, *, fuse: bool | None = None
) -> tuple[BuildTools, Comparison]:
    """Give a published version its engine, and put it in service if an update was waiting for that."""
    if not version.target.has_engine:
        flag = version.target.flag
        raise InputError(f"{version} was converted with {flag}, which needs no engine. Run hps-migrate serve.")
    with changing(version), staging(version.repository, version.name) as scratch:
        tools = find_build_tools(version.manifest.options, version.repository, scratch, library)
        _check_loads_fused_engines(tools, version.manifest.options, version.repository, version)
        fuse = stays_fused(version) if fuse is None else fuse
        if obstacle := MemoryNeed.of_version(version).obstacle():
            raise MachineError(obstacle)
        comparison = add_engine(version, tools, serve_root or version.serve_root, scratch, fuse=fuse)
        if serve_root:
            version.amend(serve_root_given=True)
        if version == waiting_version(version.repository, version.name):
            open_store(version).check()
            promote(version)
    return tools, comparison


def add_engine(
    version: Version, tools: BuildTools, serve_root: Path, scratch: Path, *, fuse: bool = True
) -> Comparison:
    plugin, is_fused = tools.plugin, False
    check_serve_root(serve_root, version.target)
    fetch(version.folder)
    if version.target.runs_hps:
        _prepare_for_merlin(version, serve_root)
    store, onnx_path, plan = _checked_store(version), version.folder / ONNX_FILE, scratch / PLAN_FILE
    if plugin:
        with onnx_errors(version):
            model = onnx.load(onnx_path)
        set_ps_config_file(model, str(serve_root / PS_FILE))
        if version.target.ships_plugin:
            set_table_identities(model, store.identities())
            with onnx_errors(version):
                model = fused(model) if fuse and pools_lookups(plugin) else model
            is_fused = bool(pooled_calls(model))
        onnx.save(model, onnx_path := scratch / ONNX_FILE)

    with _suggesting_unfused() if is_fused else nullcontext():
        tools.build(version, onnx_path, plan)
        with closing(tools.open(store, plan)) as runner:
            comparison = compare(version, runner, read_probe(version.folder / PROBE_FILE), "the checkpoint's answers")
        comparison.require(f"The engine of {version}")

    if plugin and version.target.ships_plugin:
        if plugin != version.repository / PLUGIN_FILE:
            with temporary_beside(version.repository / PLUGIN_FILE) as temporary:
                install(shutil.copyfile(plugin, temporary), version.repository / PLUGIN_FILE)
        plugin = serve_root / PLUGIN_FILE
    record = EngineRecord(
        tensorrt=tools.toolkit.version,
        gpu=tools.gpu.name,
        compute_capability=tools.gpu.compute_capability,
        checksum=checksum(plan),
        plugin_library=str(plugin) if plugin else None,
        pooling="fused" if is_fused else None if fuse else "unfused",
    )
    version.amend(engine=record, serve_root=str(serve_root))
    install(plan, version.folder / PLAN_FILE)
    return comparison


@contextmanager
def _suggesting_unfused() -> Iterator[None]:
    try:
        yield
    except (CheckError, MachineError) as error:
        error.args = (
            f"{error}\nIts lookups and pooling were fused. To try without that, run hps-migrate build with --unfused, "
            "after giving convert or update --engine skip.",
        )
        raise


def build_with_rtx(version: Version, scratch: Path) -> tuple[str, int, int]:
    """Return TensorRT-RTX's version, the engine's size and how many plugin nodes were cut out.

    Only a whole engine is saved, and never as model.plan, which Triton would try to load.
    """
    rtx, options, onnx_path = import_rtx(), version.manifest.options, version.folder / ONNX_FILE
    _checked_store(version)
    with onnx_errors(version):
        model = onnx.load(onnx_path, load_external_data=False)
    if calls := plugin_calls(model):
        onnx.save(with_stand_ins(model), onnx_path := scratch / ONNX_FILE)
    target = None if calls else scratch / RTX_FILE
    engine_bytes = build_engine(rtx, onnx_path, target, version.manifest.profile, precision=options.precision)
    if target:
        install(target, version.folder / RTX_FILE)
    return rtx.__version__, engine_bytes, len(calls)


def _checked_store(version: Version) -> TableStore:
    """Where an engine's check reads the rows. What goes into the engine must be what was verified."""
    # Tables for Redis may not have been pushed yet. A host without their files does need the cluster.
    has_files = all((version.folder / table.folder).is_dir() for table in version.manifest.tables)
    store = file_store(version) if has_files else store_to_read(version)
    store.check_network(ONNX_FILE)
    store.check_files(thorough=True)
    return store


def _bundled_plugin(toolkit: Toolkit, repository: Path, scratch: Path, named: Path | None, *, redis: bool) -> Path:
    """The repository's own is kept if it is of these sources, or if it works and no other can be built."""
    present = repository / PLUGIN_FILE
    usable = named is None and present.is_file() and not plugin_fault(present, toolkit.major, redis=redis)
    if usable and is_current(present):
        return present
    try:
        library = named or build_plugin(scratch, redis=redis)
    except MachineError as error:
        if usable:
            return present
        raise EngineUnavailableError(f"The HPS_TRT plugin could not be built. {error}") from error
    if not (fault := plugin_fault(library, toolkit.major, redis=redis)):
        return library
    if usable:
        return present
    raise EngineUnavailableError(
        f"{library} {fault}. Run hps-migrate build-plugin here, with the headers of TensorRT {toolkit.version}, and "
        "name the result with --plugin-library."
    )


def _check_loads_fused_engines(
    tools: BuildTools, options: Options, repository: Path, rebuilt: Version | None = None
) -> None:
    """The plugin will take the place of the one that all the repository's engines use."""
    library = tools.plugin if options.target.ships_plugin and repository.is_dir() else None
    if library is None or library == repository / PLUGIN_FILE or pools_lookups(library):
        return
    for name in model_names(repository):
        for version in versions_of(repository, name):
            engine = None if version == rebuilt else version.manifest.engine
            # One from another major version of TensorRT can't be loaded here with any plugin.
            if engine and engine.pooling == "fused" and Toolkit(engine.tensorrt).major == tools.toolkit.major:
                flags = "--name", name, "--model-version", version.number, "--unfused"
                raise InputError(
                    f"{library} can't load the engine of {version}, whose lookups are fused, and would replace the "
                    f"repository's {PLUGIN_FILE}. Leave out --plugin-library, or first run: "
                    + command_line("hps-migrate", "build", repository, *flags)
                )


def _prepare_for_merlin(version: Version, serve_root: Path) -> None:
    if not serve_root.exists() or not serve_root.samefile(version.repository):
        raise InputError(
            f"Merlin's plugin loads the tables while the engine is built, from the path that the server will use. "
            f"Mount {version.repository} at {serve_root}, or pass --serve-root."
        )
    with locked(version.repository):
        move_serve_root(version.repository, serve_root)

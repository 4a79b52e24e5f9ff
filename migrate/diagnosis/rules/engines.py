"""TensorRT engines that are absent, were built for something else, or lack their plugin."""

from collections.abc import Iterator

from migrate.deploy.launch import tritonserver_command
from migrate.diagnosis.advice import BUILD, REBUILD, build_command
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.log import ENGINE_FAILURE
from migrate.diagnosis.releases import tensorrt_of
from migrate.diagnosis.rules.base import Rules
from migrate.diagnosis.rules.known_messages import MISSING_PLUGIN, PARSER_LACKS_PLUGIN
from migrate.engine.plugin_build import checks_tables, plugin_tensorrt_major
from migrate.engine.toolkit import EngineUnavailableError, find_gpu, installed_version
from migrate.repository.manifest import EngineRecord
from migrate.repository.versions import PLAN_FILE, PLUGIN_FILE, Version

rules = Rules()


@rules.add("engine-missing", "error")
def engine_missing(case: Case) -> Iterator[Problem]:
    for model in case.models:
        if model.backend == "tensorrt" and not model.config.cc_model_filenames:
            for folder in model.served.values():
                if not (plan := model.model_file(folder)).is_file():
                    yield Problem(model.name, f"{plan} is missing.", BUILD, build_command(case, model.name))


@rules.add("engine-other-tensorrt", "error")
def engine_other_tensorrt(case: Case) -> Iterator[Problem]:
    engines = list(_engines(case))
    serving, where = _serving_tensorrt(case) if engines else (None, "")
    if serving is None and len({engine.tensorrt for _, engine in engines}) > 1:
        newest, engine = max(engines, key=lambda pair: (pair[0].folder / PLAN_FILE).stat().st_mtime_ns)
        serving, where = engine.tensorrt, f"the newest engine here, of {newest.name}, is for"
    for version, engine in engines if serving else ():
        if not f"{engine.tensorrt}.".startswith(f"{serving}."):
            cause = f"Its engine was built by TensorRT {engine.tensorrt}, and {where} {serving}."
            yield Problem(version.name, cause, REBUILD, build_command(case, version.name))
    for hit in case.log.find(
        r"engine plan file is not compatible with this version of tensorrt", r"version tag does not match"
    ):
        name, cause = (
            case.log.model_of(hit, ENGINE_FAILURE),
            "Its engine was built by another version of TensorRT than the server's.",
        )
        if known := tensorrt_of(case.release):
            cause += f" NVIDIA's image of Triton {case.release} has TensorRT {known}."
        yield Problem(name, cause, REBUILD, build_command(case, name), hit.quote)


@rules.add("engine-other-gpu", "error")
def engine_other_gpu(case: Case) -> Iterator[Problem]:
    for version, engine in _engines(case) if case.is_on_the_server else ():
        try:
            gpu = find_gpu(version.manifest.options.gpus[0])
        except EngineUnavailableError:
            continue
        if gpu.compute_capability != engine.compute_capability:
            cause = (
                f"Its engine was built on {engine.gpu} (compute capability {engine.compute_capability}), and this "
                f"machine has {gpu.name} ({gpu.compute_capability})."
            )
            yield Problem(version.name, cause, REBUILD, build_command(case, version.name))


@rules.add("plugin-outdated", "warning")
def plugin_outdated(case: Case) -> Iterator[Problem]:
    for version, _ in _engines(case):
        library = version.plugin_library if version.target.ships_plugin else None
        if library and library.is_file() and plugin_tensorrt_major(library) and not checks_tables(library):
            cause = f"{library} is from the first release, and doesn't check that the tables it loads are the engine's."
            fix = "Build the engine again where the plugin can be compiled, or with a new --plugin-library."
            yield Problem(version.name, cause, fix, build_command(case, version.name))


@rules.add("plugin-not-loaded", "error")
def plugin_not_loaded(case: Case) -> Iterator[Problem]:
    for version, engine in _engines(case):
        library = version.repository / PLUGIN_FILE
        if engine.plugin_library and version.target.ships_plugin and not library.is_file():
            cause = f"Its engine needs the HPS_TRT plugin, and {library} is missing."
            yield Problem(version.name, cause, "Copy it back, or build again.", build_command(case, version.name))
    fix = (
        "Start Triton with --backend-config=tensorrt,plugins=LIBRARY, or with LD_PRELOAD=LIBRARY for Merlin's plugin. "
        "The library must be built for the server's TensorRT. If it fails to load, Triton only logs that, earlier."
    )
    unopened = case.log.first(
        r"object '(?P<library>[^']{1,300})' from ld_preload cannot be preloaded",
        r"unable to load shared library: (?P<library>[^:\n]{0,300}plugin[^:\n]{0,100}):",
    )
    if unopened:
        fix = f"The log says that {unopened.word('library')} could not be opened. If that is the plugin, "
        fix += "correct its path, and check with ldd in the serving image that its libraries are there."
    # The ONNX parser looks for a plugin too, for each operator that it lacks.
    for hit in () if case.log.first(PARSER_LACKS_PLUGIN) else case.log.find(*MISSING_PLUGIN):
        name = case.log.model_of(hit, ENGINE_FAILURE)
        commands = [tritonserver_command(version) for version, _ in _engines(case) if version.name == name]
        plugin = f"the plugin {hit.word('plugin')}" if hit["plugin"] else "a plugin"
        cause = f"Its engine needs {plugin}, which the server hasn't loaded."
        yield Problem(name, cause, fix, next(iter(commands), None), hit.quote)


def _engines(case: Case) -> Iterator[tuple[Version, EngineRecord]]:
    for _, version in case.converted:
        if version.manifest.engine and (version.folder / PLAN_FILE).is_file():
            yield version, version.manifest.engine


def _serving_tensorrt(case: Case) -> tuple[str | None, str]:
    if not case.is_on_the_server:
        return tensorrt_of(case.release), f"NVIDIA's image of Triton {case.release} has"
    return installed_version(), "this machine has"

"""One run of `convert` or `update`: model versions written into a stage, with engines where they can be had."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.files import StrPath, absolute
from migrate.common.notes import about, action
from migrate.common.working_copies import origin_of
from migrate.deploy.engines import BuildTools, EngineMode, add_engine, build_tools_for
from migrate.deploy.memory import MemoryNeed
from migrate.deploy.placement import HotKeys, Placement, place
from migrate.deploy.writer import write_version
from migrate.errors import MachineError, MigrateError, with_kind_of
from migrate.repository.ps_config import check_room
from migrate.repository.versions import PLUGIN_FILE, Version, check_serve_root
from migrate.runners.cpu import CpuRunner
from migrate.sources.base import SourceModel
from migrate.sources.old_repository.raw_request import Workflow
from migrate.tables.store import file_store
from migrate.triton.config import serve_versions
from migrate.verification.comparison import Comparison
from migrate.verification.ensemble_check import compare_workflow


@dataclass(frozen=True)
class Written:
    version: Version
    comparison: Comparison
    engine_comparison: Comparison | None = None
    placement: Placement | None = None
    workflow_comparison: Comparison | None = None


class Job:
    def __init__(
        self,
        stage: Path,
        repository: Path,
        serve_root: Path | None,
        engine: EngineMode,
        plugin_library: StrPath | None,
        hot_keys: HotKeys,
    ) -> None:
        self.notes: list[str] = []
        self.is_live = False
        """Whether a running Triton will be asked to load the versions beside those that it serves."""
        self.is_live_here = False
        """Whether it is on this machine, whose memory they then share."""
        self.fuses = True
        """False to build the engines as --unfused does."""
        self._stage, self._repository, self._engine = stage, repository, engine
        self._serve_root, self._serve_root_given = serve_root or origin_of(repository), serve_root is not None
        self._plugin_library = absolute(plugin_library) if plugin_library else None
        self._scratch, self._hot_keys = stage.parent, hot_keys
        self._former_plugin: str | None = None
        self._models: list[SourceModel] = []
        self._written: list[tuple[Written, BuildTools | None]] = []

    def draft(self, name: str, number: int, model: SourceModel) -> Version:
        """Write and verify one version in the stage. It has no engine until `complete`."""
        options = model.options
        check_serve_root(self._serve_root, options.target)
        check_room(self._repository, name, options, has_tables=bool(model.tables))
        self._hot_keys.check(model)
        tools, notes = self._tools_for(model)
        self.notes += [note for note in notes if note not in self.notes]
        version = Version(self._stage, name, number)
        comparison = write_version(version, model, self._serve_root, serve_root_given=self._serve_root_given)
        self._written.append((Written(version, comparison), tools))
        self._models.append(model)
        return version

    def draft_history(self, name: str, models: Mapping[int, SourceModel], served: Sequence[int]) -> None:
        """An old repository's versions, by number. A rollback returns from each to the one before it."""
        versions = [self.draft(name, number, model) for number, model in models.items()]
        for earlier, version in pairwise(versions):
            version.amend(replaces=earlier.number)
        serve_versions(versions[0].config_path, served)

    def _tools_for(self, model: SourceModel) -> tuple[BuildTools | None, list[str]]:
        options, present = model.options, self._repository / PLUGIN_FILE
        has_plugin = options.target.ships_plugin and present.is_file()
        # A running Triton can't change its plugin, so the engine must be one that this plugin loads.
        library = self._plugin_library or (present if has_plugin and self.is_live else None)
        tools, notes = build_tools_for(self._engine, options, self._repository, self._scratch, library)
        if tools and options.target.ships_plugin:
            self._plugin_library = tools.plugin  # So that it is built once.
        if tools and not self._has_memory_for(MemoryNeed.of_source(model.tables, options), notes):
            tools = None
        if tools and has_plugin:
            self._former_plugin = checksum(present)
        return tools, notes

    def _has_memory_for(self, need: MemoryNeed, notes: list[str]) -> bool:
        """Asked before any table is copied. With --engine auto, the model may be meant for another machine."""
        if obstacle := need.obstacle():
            if self._engine == "required" or self.is_live_here:
                raise MachineError(obstacle)
            notes.append(f"No engine was built. {obstacle}")
        elif crowding := need.crowding():
            if self.is_live_here and need.options.target.can_reload:
                raise MachineError(f"{crowding} Or leave out --url, and restart.")
            notes.append(crowding)
        return not obstacle

    def place_rows(self) -> Version:
        """Choose the GPU's rows of every version, once any workflow is in the stage. Return the last version."""
        for number, ((written, tools), model) in enumerate(zip(self._written, self._models, strict=True)):
            version = replace(written.version)  # Its manifest may have been amended through another.
            placement = place(version, model, self._hot_keys)
            self._written[number] = replace(written, version=version, placement=placement), tools
        return self._written[-1][0].version

    def complete(self) -> None:
        """Call once the rows are placed, so that each engine is verified as it will be served."""
        for number, (written, tools) in enumerate(self._written):
            if tools and not written.version.target.runs_hps:
                comparison = add_engine(written.version, tools, self._serve_root, self._scratch, fuse=self.fuses)
                self._written[number] = replace(written, engine_comparison=comparison), None

    def check_workflow(self, workflow: Workflow, model: SourceModel) -> None:
        """Verify the whole chain, from raw columns to the answers of a version that this job has written."""
        if workflow.compiled is None:
            self.notes.append(
                about(str(workflow), "needs NVTabular, so it was not run. serve and verify --url check it.", " ")
            )
            return
        with closing(CpuRunner(workflow.version, file_store(workflow.version))) as runner:
            comparison = compare_workflow(workflow, model, runner, self.notes)
        if comparison is None:
            return
        comparison.require(f"{workflow.version}, behind {workflow},")
        self._written = [
            (
                replace(written, workflow_comparison=comparison) if written.version == workflow.version else written,
                tools,
            )
            for written, tools in self._written
        ]

    def drop_draft_for(self, published: Version, *, may_build: bool) -> None:
        """The repository has the same already."""
        written, tools = self._written[-1]
        self._written[-1] = replace(written, version=published), tools if may_build and published.lacks_engine else None

    def finish(self) -> list[Written]:
        """Call once the stage is published. Only then can Merlin's plugin find the tables, which its build loads."""
        finished = []
        for staged, tools in self._written:
            written = replace(staged, version=replace(staged.version, repository=self._repository))
            if tools:
                try:
                    comparison = add_engine(written.version, tools, self._serve_root, self._scratch, fuse=self.fuses)
                except MigrateError as error:
                    message = f"{written.version} is converted, but has no engine; hps-migrate build tries again."
                    raise with_kind_of(error, MachineError(f"{message} {error}")) from error
                written = replace(written, engine_comparison=comparison)
            finished.append(written)
        if self._former_plugin and self._former_plugin != checksum(self._repository / PLUGIN_FILE):
            self.notes.append(
                action(
                    f"{PLUGIN_FILE} was replaced. A running Triton keeps the old one, which may not load the new "
                    "engine, so restart it."
                )
            )
        return finished

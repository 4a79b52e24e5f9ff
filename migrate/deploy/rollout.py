"""The steps that change which version is served, in the order that leaves a servable one after each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from migrate.common.files import StrPath
from migrate.common.notes import action, routine
from migrate.common.reports import command_line
from migrate.deploy.engines import EngineMode, stays_fused
from migrate.deploy.fleet import RESTART_NOTE, Fleet, Urls, fleet_at
from migrate.deploy.gating import gate
from migrate.deploy.job import Job, Written
from migrate.deploy.launch import load_seconds
from migrate.deploy.placement import HotKeys
from migrate.deploy.repeats import repeated_version, repeats
from migrate.deploy.successors import Successor
from migrate.errors import CheckError, InputError, MachineError, MigrateError, os_errors_as, with_kind_of
from migrate.options import with_gpu_memory
from migrate.repository.bucket.replica import check_not_a_copy
from migrate.repository.followers import check_workflow_files, forget_removed
from migrate.repository.history import (
    changing,
    in_use,
    next_number,
    pin_served_versions,
    predecessor,
    promote,
    put_in_service,
    surplus_versions,
    unfinished_update,
)
from migrate.repository.staging import publish_version, remove_version, staging
from migrate.repository.versions import Version, open_version, served_version, served_versions, versions_of
from migrate.sources.old_repository.pairing import pair
from migrate.sources.old_repository.raw_request import Workflow
from migrate.tables.redis.push import PushedTable
from migrate.tables.store import file_store, open_store
from migrate.verification.data_score import DataScore, DataSet
from migrate.verification.ensemble_check import problems_of
from migrate.verification.traffic import Traffic

_IN_USE = "A running server still reads its tables, or may be loading it. update waits for those that --url names."


@dataclass
class Rollout:
    """One change to a model, under its lock. It gathers what the user should be told."""

    old: Version
    """What was being served when it began."""
    fleet: Fleet
    resumed_from: int | None = None
    """The version that the same command had already switched away from, when it was killed."""
    changed: bool = True
    copies_served: bool = False
    """The new version has what the old one has. Counting both for --keep would cost the version to roll back to."""
    notes: list[str] = field(default_factory=list)
    scored: DataScore | None = None
    pushed: list[PushedTable] = field(default_factory=list)
    loaded: bool = False

    def add(
        self,
        new: Successor,
        data: DataSet | None,
        engine: EngineMode,
        plugin_library: StrPath | None,
        gpu_memory: int | str | None,
        traffic: Traffic | None,
    ) -> Written:
        """Write, verify and gate the next version, and publish it without serving it."""
        root, name = self.old.repository, self.old.name
        last = versions_of(root, name)[-1]
        model, notes = new.model, new.notes
        model.options = with_gpu_memory(model.options, gpu_memory)
        hot_keys = HotKeys(traffic, self.old if self.old.manifest.workflow else last)
        with staging(root, name) as stage:
            job = Job(
                stage,
                root,
                last.serve_root if last.manifest.serve_root_given else None,
                engine,
                plugin_library,
                hot_keys,
            )
            job.is_live, job.is_live_here = bool(self.fleet), self.fleet.is_local
            job.fuses = stays_fused(self.old)
            staged = job.draft(name, next_number(root, name), model)
            new.add_workflow(staged)
            _check_no_problems(staged, "A checkpoint doesn't mend that. Give update an export, with what it lacked.")
            if (workflow := Workflow.of(staged, repository=root)) and (workflow.compiled or new.has_new_workflow):
                job.check_workflow(workflow, model)
            self.scored = gate(staged, self.old, data, workflow) if data else None
            staged = job.place_rows()
            if workflow and new.has_new_workflow:
                self._pair(workflow.step)
            same = repeated_version(staged, self.old)
            self.copies_served = same != self.old and repeats(staged, self.old)
            if same:
                job.drop_draft_for(same, may_build=same != self.old)
                self.changed = same != self.old or self.resumed_from is not None
            else:
                job.complete()
                if pin_served_versions(root, name):
                    notes.append(
                        routine("version_policy now names versions, so that Triton serves none before it is ready.")
                    )
                    self.old = served_version(root, name)
                publish_version(staged, root)
            (written,) = job.finish()
        self.notes += [*notes, *job.notes]
        return written

    def serve(self, new: Version) -> None:
        """Push its tables and, unless it must wait for an engine, put it in service."""
        try:
            self.pushed = open_store(new).push()
        except MigrateError as error:
            command = command_line("hps-migrate", "tables", "push", new.repository, "--name", new.name)
            message = (
                f"{error}\n{new} is converted, but version {self.old.number} stays in service until its tables are "
                f"pushed. To go on, run: {command}"
            )
            raise with_kind_of(error, MachineError(message)) from error
        if new == self.old:
            self._resume()
            self._catch_up(new)
        elif not new.lacks_engine:
            open_store(new).check()
            check_workflow_files(new)
            self.fleet.offer_workflow(self.old, new)
            promote(new)
            self._change_over(new)
        elif not new.target.can_reload:
            self.notes.append(RESTART_NOTE)

    def roll_back(self, to: int | None = None) -> Version:
        """Serve version `to`, or else the one that was served before."""
        self._resume()
        earlier = predecessor(self.old) if to is None else open_version(self.old.repository, self.old.name, to)
        if earlier == served_version(self.old.repository, self.old.name) == self.old:
            self.changed = False
            self._catch_up(self.old)
            return self.old
        if earlier is None:
            raise InputError(
                f"{self.old} is being served, and the repository has no version that was served before it."
            )
        _check_engine(earlier, self.old)
        open_store(earlier).check()
        _check_no_problems(earlier, f"Version {self.old.number} stays in service.")
        check_workflow_files(earlier)
        self.fleet.offer_workflow(self.old, earlier)
        if earlier.number > self.old.number:
            earlier.amend(replaces=self.old.number)
        put_in_service(earlier)
        self._change_over(earlier)
        return earlier

    def push(self, only: Version | None) -> Version:
        """Push the tables of the versions being served, and finish an update that lacked only that. Return the last."""
        unfinished = unfinished_update(self.old.repository, self.old.name)
        served = served_versions(self.old.repository, self.old.name)
        for version in (versions := [only] if only else [*served, *filter(None, [unfinished])]):
            self.pushed += open_store(version).push()
        if unfinished and unfinished in versions and not unfinished.lacks_engine:
            open_store(unfinished).check()
            promote(unfinished)
            self.notes.append(f"The repository now serves {unfinished}. A running Triton follows on a reload.")
        return versions[-1]

    def remove_surplus(self, keep: int) -> Iterator[int]:
        """Yield the number of each version that goes."""
        if not self.changed or self.copies_served:
            return
        root, name = self.old.repository, self.old.name
        if self.loaded:
            self.fleet.await_unloading(name)
        used = in_use(self.old)
        for version in surplus_versions(root, name, keep):
            if version == self.old and self.fleet and not self.loaded:
                continue  # A Triton that couldn't be told still serves it.
            if reason := _IN_USE if version in used else self._remove_tables(version):
                self.notes.append(f"Version {version.number} stays until a later --keep. {reason}")
            else:
                remove_version(version)
                yield version.number
        forget_removed(served_version(root, name), spared=() if self.loaded else [self.old.number])

    def overlap_bytes(self, new: Version) -> int:
        return file_store(self.old).bytes + file_store(new).bytes

    def _catch_up(self, served: Version) -> None:
        """An earlier command may not have told Triton."""
        if self.fleet and not served.lacks_engine:
            self.loaded = self.fleet.change_over(self.old, served, self.notes)

    def _change_over(self, new: Version) -> None:
        self.loaded = self.fleet.change_over(self.old, new, self.notes)
        self.notes += [action(f"{problem} Triton won't start until that is mended.") for problem in problems_of(new)]

    def _remove_tables(self, version: Version) -> str | None:
        """Or say why they must stay."""
        try:
            return open_store(version).remove(was_served=version == self.old, loaded=self.loaded)
        except MigrateError as error:
            return f"Its tables could not be removed from Redis. {error}"

    def _pair(self, step: str) -> None:
        """Until a server has loaded this, its ensemble would put the old workflow in front of the new weights."""
        was_unpaired = pair(self.old, step)
        self.old = served_version(self.old.repository, self.old.name)
        if self.fleet and self.old.target.can_reload:
            self.fleet.load_pairing(self.old, step)
        elif was_unpaired and self.old.target.can_reload:
            raise MachineError(
                f"{step} and its ensembles could not change their workflow safely. They now can, and give the same "
                f"answers. Version {self.old.number} stays in service, since a running Triton must load them first.\n"
                "Run this command again: at once if no Triton is running or with --url, or else after Triton has "
                "polled or been restarted."
            )

    def _resume(self) -> None:
        versions = versions_of(self.old.repository, self.old.name)
        self.old = next((version for version in versions if version.number == self.resumed_from), self.old)


@contextmanager
def rollout_of(model: Version, command: str, url: Urls = None, timeout: float = 0) -> Iterator[Rollout]:
    root, name, intent = model.repository, model.name, f"{command} of {model.name} from version "
    check_not_a_copy(root)
    with (
        os_errors_as(MachineError, f"write {root}"),
        changing(model) as interrupted,
        fleet_at(url, load_seconds([model], timeout)) as fleet,
    ):
        served = served_version(root, name)
        earlier = [text.removeprefix(intent) for text in interrupted if text.startswith(intent)]
        start = next(map(int, filter(str.isdecimal, earlier)), served.number)
        # It stays empty. Left behind, it tells doctor and the next command that this one didn't end.
        with staging(root, name, f"{intent}{start}"):
            yield Rollout(served, fleet, start if start != served.number else None)


def _check_no_problems(version: Version, advice: str) -> None:
    if problems := version.manifest.problems:
        raise CheckError(f"{version} would not serve its ensemble rightly. {' '.join(problems)}\n{advice}")


def _check_engine(earlier: Version, current: Version) -> None:
    builders = [each.manifest.engine for each in (earlier, current) if each.manifest.engine]
    outdated = len({(engine.tensorrt, engine.compute_capability) for engine in builders}) > 1
    if earlier.lacks_engine or outdated:
        command = command_line("hps-migrate", "build", earlier.serve_root, "--name", earlier.name)
        raise InputError(
            f"{earlier} has no engine for this TensorRT and GPU, so Triton could not load it. "
            f"Run this first: {command} --model-version {earlier.number}"
        )

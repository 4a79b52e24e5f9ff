"""What `convert --replace` may take away: only what this package wrote, or what the conversion writes again."""

import filecmp
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from migrate.common.text import listing
from migrate.common.working_copies import check_replaceable
from migrate.errors import CheckError, InputError, MachineError
from migrate.repository.followers import ADAPTER_FILE, CARRIED_STEP, PAIRS_FILE, adapter_folder
from migrate.repository.history import exclusive, is_loaded
from migrate.repository.model_config import warmup_files
from migrate.repository.recovery import leftovers
from migrate.repository.staging import clear_abandoned
from migrate.repository.versions import MANIFEST_FILE, PLAN_FILE, RTX_FILE, Version, versions_of
from migrate.sources.old_repository.ensembles import steps_of
from migrate.sources.old_repository.standalone.compiled_step import ARRAYS_FOLDER
from migrate.sources.old_repository.standalone.nvtabular_step import WORKFLOW_FOLDER
from migrate.sources.old_repository.standalone.step_protocol import STEP_FILE
from migrate.sources.old_repository.standalone_files import MODEL_FILE, OLD_MODEL_FILE, standalone_names
from migrate.triton.config import CONFIG_FILE
from migrate.triton.models import version_folders

_IN_A_VERSION = MANIFEST_FILE, MODEL_FILE, PLAN_FILE, RTX_FILE, CARRIED_STEP
"""Besides what its manifest has checksums of."""
_IN_A_STEP = STEP_FILE, ARRAYS_FOLDER, WORKFLOW_FOLDER, OLD_MODEL_FILE
"""Besides its code."""


class Replacement:
    """The folders that a conversion's models will take the places of."""

    def __init__(self, repository: Path, names: list[str]) -> None:
        self._repository, self.names = repository, names
        self.versions = [version for name in names for version in versions_of(repository, name)]

    def check(self, converted: Collection[str], stage: Path | None = None) -> None:
        """`converted` are the names that get weights. Until there is a `stage`, only those can be judged in full."""
        ours = {path for version in self.versions for path in _written_for(version)}
        for name in self.names if stage else filter(converted.__contains__, self.names):
            folder = self._repository / name
            if folder.is_symlink() or not folder.is_dir():
                raise _refusal(folder, "it is a link or a file, which hps-migrate didn't make")
            if foreign := list(_foreign(folder, ours, stage / name if stage else None)):
                files = listing((path.relative_to(folder) for path in foreign), 4)
                raise _refusal(folder, f"it holds {files}, which hps-migrate can't tell that it wrote")
        for version in self.versions:
            self._check_version(version)
        if stage:
            for name in converted:
                self._check_no_worse(name, stage)

    def _check_no_worse(self, name: str, stage: Path) -> None:
        """A conversion is published in spite of its problems, but not in the place of one that had none."""
        problems = [problem for version in versions_of(stage, name) for problem in version.manifest.problems]
        earlier = [version for version in self.versions if version.name == name]
        if problems and earlier and not any(version.manifest.problems for version in earlier):
            raise CheckError(
                f"--replace leaves {name} as it is, since the new one would not serve its ensemble rightly. "
                + " ".join(dict.fromkeys(problems))
            )

    def _check_version(self, version: Version) -> None:
        folder, adapter = version.folder.parent, adapter_folder(version)
        partners = [*([adapter.name] if adapter else ()), *steps_of(version)]
        if left := [name for name in partners if name not in self.names]:
            raise _refusal(folder, f"{listing(left)} would stay, and answer with weights that it wasn't made for")
        if version.needs_push:
            raise _refusal(folder, "its tables are served from Redis, and would be left there")
        if version.target.runs_hps and not version.lacks_engine:
            raise _refusal(folder, "with Merlin's plugin, its engine would be gone before the new one could be built")
        if is_loaded(version):
            raise MachineError(
                f"A running server has {version} loaded, so --replace left it. Stop the server, or add the checkpoint "
                "as the next version with hps-migrate update."
            )


@contextmanager
def replacement_of(repository: Path, names: Collection[str]) -> Iterator[Replacement]:
    """Of those `names` that are taken. No update or build can change them meanwhile, and so be lost unseen."""
    if names:
        clear_abandoned(repository)
    taken = [name for name in names if os.path.lexists(repository / name)]
    if taken:
        check_replaceable(repository, taken[0])
    with ExitStack() as held:
        for name in (name for name in taken if (repository / name).is_dir()):
            held.enter_context(exclusive(repository / name))
        yield Replacement(repository, taken)


def _refusal(folder: Path, reason: str) -> InputError:
    return InputError(
        f"--replace leaves {folder} as it is: {reason}. Convert into another folder, or add the checkpoint as the "
        "next version with hps-migrate update."
    )


def _written_for(version: Version) -> Iterator[Path]:
    """Files, and folders with all that they hold."""
    model, manifest = version.folder.parent, version.manifest
    yield from (model / CONFIG_FILE, *warmup_files(model), *leftovers(version))
    yield from (version.folder / name for name in (*_IN_A_VERSION, *manifest.checksums))
    if adapter := adapter_folder(version):
        own, code = version_folders(adapter), standalone_names()
        yield from (folder / name for folder in own.values() for name in code)
        steps = [version.repository / name for name in steps_of(version)]
        yield from (each / name for each in (adapter, *steps) for name in (CONFIG_FILE, ADAPTER_FILE, PAIRS_FILE))
        for number, folder in (item for step in steps for item in version_folders(step).items()):
            if (folder / STEP_FILE).is_file() or number == max(own, default=None):
                yield from (folder / name for name in (*code, *_IN_A_STEP))


def _foreign(path: Path, ours: Collection[Path], staged: Path | None) -> Iterator[Path]:
    """The files at or under `path` that aren't `ours`, and that `staged` doesn't bring again."""
    if path in ours or path.name == "__pycache__":
        return
    if path.is_dir() and not path.is_symlink():
        for each in sorted(path.iterdir()):
            yield from _foreign(each, ours, staged / each.name if staged else None)
    elif not (staged and staged.is_file() and path.is_file() and filecmp.cmp(path, staged, shallow=False)):
        yield path

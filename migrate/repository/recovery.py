"""What a killed command leaves in a model's folders, and putting that right."""

import shutil
from contextlib import suppress
from pathlib import Path

from migrate.errors import InputError
from migrate.repository.followers import PARTIAL_VERSION, announce, disagreements, follow, follower_folders
from migrate.repository.versions import Version, served_versions, versions_of
from migrate.triton.models import version_folders

_TEMPORARY = f".*.{'[0-9a-f]' * 8}.tmp"


def leftovers(model: Version) -> list[Path]:
    """Temporary files. While a command holds the model's lock, they may be that command's."""
    models = [model.folder.parent, *follower_folders(model)]
    folders = [*models, *(folder for each in models for folder in version_folders(each).values())]
    return [path for folder in folders for pattern in (_TEMPORARY, PARTIAL_VERSION) for path in folder.glob(pattern)]


def is_unsettled(served: list[Version]) -> bool:
    return bool(leftovers(served[-1])) or any(disagreements(served))


def settle(repository: Path, name: str) -> None:
    """Call it under the model's lock. Its version_policy says how far the killed command came, and the rest follows."""
    served = served_versions(repository, name)
    for path in leftovers(served[-1]):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for version in versions_of(repository, name):
        if version in served:
            announce(version)
        else:
            with suppress(InputError):  # A damaged version that isn't served mustn't stop an update.
                announce(version)
    if any(disagreements(served)):
        follow(served)

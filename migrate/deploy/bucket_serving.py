"""Having Triton read a repository in object storage itself."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from migrate.common.object_paths import ObjectPath
from migrate.common.reports import command_line
from migrate.errors import InputError
from migrate.repository.versions import Version
from migrate.targets import WHOLE_REPOSITORY
from migrate.triton.launcher import Launcher

_DOWNLOAD_FOLDERS = "TRITON_AWS_MOUNT_DIRECTORY", "TRITON_GCS_MOUNT_DIRECTORY"


def obstacle(origin: ObjectPath, version: Version) -> str | None:
    if origin.store.scheme == "hdfs":
        return "Triton can't read HDFS."
    if not re.fullmatch(r"[\w./-]*", origin.key, re.ASCII):
        return "Triton takes only letters, digits and . _ - in a bucket's paths."
    return WHOLE_REPOSITORY if version.needs_push or version.target.needs_plugin else None


def location_for_triton(origin: Path, versions: list[Version]) -> str:
    """Triton takes another S3 server than Amazon's as part of the URL, and only with its port."""
    if not isinstance(origin, ObjectPath):
        return str(origin)
    if reason := next(filter(None, (obstacle(origin, version) for version in versions)), None):
        command = command_line("hps-migrate", "sync", origin, "-o", "DIR")
        raise InputError(f"{origin} can't be served where it is. {reason} Serve the folder that this makes: {command}")
    endpoint = urlsplit(origin.store.endpoint or "")
    if not endpoint.hostname:
        return str(origin)
    port = endpoint.port or (80 if endpoint.scheme == "http" else 443)
    return f"s3://{endpoint.scheme}://{endpoint.hostname}:{port}/{str(origin).removeprefix('s3://')}"


def downloading_into(scratch: Path, launcher: Launcher) -> Launcher:
    """Triton would leave its copies in /tmp when it is killed."""
    folders = {name: str(scratch) for name in _DOWNLOAD_FOLDERS if name not in os.environ}
    return replace(launcher, environment=launcher.environment | folders)

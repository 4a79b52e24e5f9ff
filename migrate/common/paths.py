"""The paths that users give: checks made before any work is done, and where one from another machine may be."""

import os
import re
from pathlib import Path

from migrate.common.object_paths import ObjectPath, object_path
from migrate.errors import InputError

# Path() has often turned :// into :/ by now. fsspec chains its schemes with ::.
_URL = re.compile(r"(?:\w+::)*(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*):/(?P<slashes>/*)(?:.*@)?(?P<rest>[^?#]*)")
_STORAGE_SCHEME = re.compile(r"s3[an]?|gc?s|(web)?hdfs|viewfs|dbfs|abfss?|wasbs?|azs?|oss|hf|https?|s?ftp|ssh|file")
_SCHEMES = {"s3": "s3", "s3a": "s3", "s3n": "s3", "gs": "gs", "gcs": "gs", "hdfs": "hdfs"}
_OBJECT_URL = re.compile(rf"(?P<scheme>{'|'.join(_SCHEMES)}):(?P<slashes>/{{1,3}})(?P<rest>.*)", re.I | re.DOTALL)
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
_FORMATS = frozenset(
    (
        *(".arrow", ".avro", ".csv", ".db", ".feather", ".h5", ".hdf5", ".ipc", ".json", ".jsonl", ".mat", ".ndjson"),
        *(".npy", ".npz", ".orc", ".parq", ".parquet", ".pickle", ".pkl", ".pq", ".sqlite", ".tfrecord", ".tsv"),
        *(".engine", ".onnx", ".pb", ".pbtxt", ".plan", ".pt", ".pth", ".py", ".safetensors", ".so"),
        *(".htm", ".html", ".jpeg", ".jpg", ".md", ".pdf", ".png", ".svg", ".toml", ".txt", ".xml", ".yaml", ".yml"),
        *(".7z", ".bz2", ".gz", ".gzip", ".lz4", ".snappy", ".tar", ".tgz", ".xls", ".xlsx", ".xz", ".zip", ".zst"),
    )
)
"""Extensions that ask for a format. Any other, such as .tmp or .v2, is only part of a name."""


def in_storage(argument: object) -> ObjectPath | None:
    """What a URL of S3, GCS or HDFS names. None for any other argument."""
    if isinstance(argument, ObjectPath):  # From an earlier result, since when the objects may have changed.
        argument = str(argument)
    found = _OBJECT_URL.fullmatch(os.fsdecode(argument)) if isinstance(argument, str | os.PathLike) else None
    if not found:
        return None
    scheme, (host, _, key) = _SCHEMES[found["scheme"].lower()], found["rest"].partition("/")
    if scheme == "hdfs" and found["slashes"] != "//":
        if found["slashes"] == "/" and ":" not in host:
            raise InputError("An HDFS URL is hdfs://NAMENODE:PORT/PATH or hdfs:///PATH, as a string and not a Path.")
        host, key = ("default", found["rest"]) if found["slashes"] == "///" else (host, key)
    if not re.fullmatch(r"[\w.-]+(:\d{1,5})?" if scheme == "hdfs" else r"[\w.-]+", host) or "?" in key:
        raise InputError(
            f"The {scheme}:// URL should be {scheme}://{'NAMENODE:PORT' if scheme == 'hdfs' else 'BUCKET'}/PATH, with "
            "no user, password or query. Credentials and endpoints come from the environment."
        )
    if _NOT_UTF8.search(key) or "\0" in key:
        raise InputError(f"The {scheme}:// URL should be UTF-8 text.")
    return object_path(scheme, host, key)


def as_recorded(text: str) -> Path:
    """A path or URL from a manifest."""
    return in_storage(text) or Path(text)


def check_local(*arguments: object) -> None:
    """Refuse a URL where a path is wanted. Other things are passed over, and so is what `in_storage` has made."""
    for argument in arguments:
        if isinstance(argument, str | os.PathLike) and not isinstance(argument, ObjectPath):
            _check_local(os.fsdecode(argument))


def _check_local(path: str) -> None:
    if "\0" in path:
        raise InputError(f"The path {path!r} holds a NUL character.")
    found = _URL.match(path)
    if not found:
        return
    scheme = found["scheme"]
    if scheme.lower() == "file":
        raise InputError(f"{path} is a URL. Give the plain path, without file://.")
    if found["slashes"] or _STORAGE_SCHEME.fullmatch(scheme.lower()) or not os.path.isdir(f"{scheme}:"):  # noqa: PTH112
        advice = (
            "this takes only a local path. hps-migrate sync copies a repository into a local folder"
            if _OBJECT_URL.match(path)
            else "only s3://, gs:// and hdfs:// are known. Copy the files to or from a local folder, or mount them"
        )
        raise InputError(
            f"{scheme}://{found['rest']} is a URL, and {advice}. "
            f"For a local folder named {scheme}:, give its full path."
        )


def check_utf8(text: object, holder: str) -> None:
    """For a path, or text with paths in it, that will be written into `holder`, which takes only UTF-8."""
    for line in str(text).split("\n"):
        if _NOT_UTF8.search(line):
            raise InputError(
                f"{line.strip()} is not UTF-8, so {holder} can't hold it. Rename the file or folder, or reach it "
                "through a symbolic link with a plain name."
            )


def check_output_file(path: Path, flag: str, contents: str, extensions: tuple[str, ...]) -> None:
    """`extensions` are those that are true of the `contents`, with the usual one first."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InputError(f"{flag} {path} should be a file in a folder that exists.")
    _check_not_standard_output(path, flag)
    if path.suffix.lower() in _FORMATS.difference(extensions):
        raise InputError(
            f"{flag} {path} asks for a {path.suffix} file, but only {contents} can be written. "
            f"Give a name that ends in {extensions[0]}."
        )


def check_output_folder(path: Path, flag: str) -> None:
    if path.is_dir():
        return
    _check_not_standard_output(path, flag)
    if path.suffix.lower() in _FORMATS:
        raise InputError(
            f"{flag} {path} asks for a {path.suffix} file, but what is written is a folder. "
            "Give a folder's name, or create the folder first if it should have this one."
        )


def _check_not_standard_output(path: Path, flag: str) -> None:
    if path.name == "-":
        raise InputError(f"{flag} can't be -, for standard output. Give a path.")


def places_of(listed: str, home: Path) -> list[Path]:
    """Where a path from a file in `home` may be here. An absolute one is a server's, so its ends count too."""
    path = Path(listed)
    ends = [Path(*path.parts[start:]) for start in range(1, len(path.parts))] if path.is_absolute() else []
    return [home / each for each in (path, *ends)]

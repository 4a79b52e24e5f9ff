"""S3, GCS and HDFS through fsspec, with this package's errors."""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from migrate.errors import InputError, MachineError, MigrateError, install_extra

_EXTRAS = {"s3": "s3", "gs": "gcs", "hdfs": "hdfs"}
"""By scheme."""
_PART_BYTES, _MOST_PARTS, _PARTS_AT_ONCE = 16 << 20, 9000, 8
_AMAZON = re.compile(r"https://s3[\w.-]*\.amazonaws\.com(\.cn)?/?")
_SECRET_VARIABLE = re.compile(r"(AWS|FSSPEC|GOOGLE|GCS).*(KEY|SECRET|TOKEN|PASSWORD).*")
_SECRET_IN_URL = re.compile(r'(?<=://)\S*@|\?\S*=[^\s"]*')


class StoredObject(NamedTuple):
    size: int
    mtime: float
    identity: str
    """Another write gives another one."""
    is_folder: bool = False


FOLDER = StoredObject(0, 0, "", is_folder=True)


class ObjectStore:
    """One bucket, or one HDFS cluster. A key has no slash at either end."""

    def __init__(self, scheme: str, host: str) -> None:
        self.scheme, self.host = scheme, host
        self._has_folders = scheme == "hdfs"

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self.host}/{key}".rstrip("/")

    @property
    def endpoint(self) -> str | None:
        """Of an S3 server other than Amazon's, whichever of the libraries' settings named it."""
        if self.scheme != "s3":
            return None
        with self._errors("read", ""):
            url = str(self._fs.s3.meta.endpoint_url)
        return None if _AMAZON.fullmatch(url) else url

    def info(self, key: str) -> StoredObject | None:
        with self._errors("read", key), suppress(FileNotFoundError):
            return _described(self._fs.info(self._name(key)))
        return None

    def children(self, key: str) -> dict[str, StoredObject]:
        """By name. Empty where there is no such folder."""
        return self._listed(key, self._fs.ls)

    def files_under(self, key: str) -> dict[str, StoredObject]:
        """By path within the folder. An object that marks a folder, as consoles make them, counts as that folder."""
        return self._listed(key, lambda name, detail: self._fs.find(name, detail=detail).values())

    def read(self, key: str, start: int, stop: int) -> bytes:
        with self._errors("read", key):
            if not self._has_folders:
                return bytes(self._fs.cat_file(self._name(key), start=start, end=stop))
            with self._fs.open(self._name(key), "rb") as file:
                file.seek(start)
                return bytes(file.read(stop - start))

    def write(self, key: str, content: bytes) -> None:
        with self._errors("write", key):
            self._make_parent(key)
            self._fs.pipe_file(self._name(key), content)

    def upload(self, file: Path, key: str, advance: Callable[[int], None] = lambda count: None, **guard: Any) -> None:
        """The object appears whole or not at all. `guard` comes from `only_over`."""
        name, size = self._name(key), file.stat().st_size
        with self._errors("write", key):
            if self._has_folders:
                self._make_parent(key)
                hidden = f"{name.rpartition('/')[0]}/.upload.{uuid.uuid4().hex[:8]}.tmp"
                self._fs.put_file(str(file), hidden, callback=_callback(advance))
                self._fs.mv(hidden, name)
            elif size < _PART_BYTES:
                self._fs.pipe_file(name, file.read_bytes(), **guard)
                advance(size)
            else:
                guard.pop("IfMatch", None)  # s3fs can't send it with the last request of several.
                part = _PART_BYTES * -(-size // (_PART_BYTES * _MOST_PARTS))
                at_once = {"max_concurrency": _PARTS_AT_ONCE} if self.scheme == "s3" else {}
                self._fs.put_file(str(file), name, callback=_callback(advance), chunksize=part, **at_once, **guard)

    def only_over(self, present: StoredObject | None) -> dict[str, str]:
        """Has the store itself refuse an upload if the object is no longer that one, where it can."""
        if present is None:
            return {} if self._has_folders else {"mode": "create"}
        return {"IfMatch": present.identity} if self.scheme == "s3" else {}

    def remove(self, key: str) -> None:
        with self._errors("remove", key), suppress(FileNotFoundError):
            self._fs.rm_file(self._name(key))

    def drop_parts(self, key: str) -> None:
        """S3 keeps, and bills, the parts of a killed upload. Not everyone who may write may list them."""
        if self.scheme != "s3":
            return
        with suppress(MigrateError), self._errors("remove", key):
            call = partial(self._fs.call_s3, Bucket=self.host)
            for upload in call("list_multipart_uploads", Prefix=key).get("Uploads", ()):
                if upload["Key"] == key:
                    call("abort_multipart_upload", Key=key, UploadId=upload["UploadId"])

    @property
    def _fs(self) -> Any:
        return _client(self.scheme, self.host if self._has_folders else "", os.getpid(), frozenset(os.environ.items()))

    def _name(self, key: str) -> str:
        return f"/{key}" if self._has_folders else f"{self.host}/{key}".rstrip("/")

    def _make_parent(self, key: str) -> None:
        if self._has_folders:
            self._fs.makedirs(self._name(key.rpartition("/")[0]), exist_ok=True)

    def _listed(self, key: str, lister: Callable[..., Any]) -> dict[str, StoredObject]:
        prefix, found = f"{self._name(key).strip('/')}/".lstrip("/"), {}
        with self._errors("list", key), suppress(FileNotFoundError):
            for info in lister(self._name(key), detail=True):
                name = info["name"].lstrip("/")
                if name.startswith(prefix) and (rest := name.removeprefix(prefix).rstrip("/")):
                    found[rest] = FOLDER if name.endswith("/") else _described(info)
        return found

    @contextmanager
    def _errors(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (MigrateError, MemoryError):
            raise
        except Exception as error:  # Each library has its own, and their text may quote a request.
            _client.cache_clear()  # Its credentials may have run out.
            cause = without_secrets(str(error) or type(error).__name__).rstrip(".")
            if isinstance(error, FileExistsError) or re.search("pre-?condition", cause, re.IGNORECASE):
                raise overtaken(self.url(key)) from None
            kind = InputError if isinstance(error, FileNotFoundError) else MachineError
            raise kind(f"Could not {verb} {self.url(key)}: {cause}.") from None


@lru_cache(maxsize=4)
def _client(scheme: str, namenode: str, process: int, environment: object) -> Any:
    """The library finds its own credentials and endpoint. The last two arguments say when it must look again."""
    host, _, port = namenode.partition(":")
    settings = {"host": host, "port": int(port or 0)} if namenode else {}
    try:
        import fsspec

        return fsspec.filesystem(scheme, skip_instance_cache=True, use_listings_cache=False, **settings)
    except ImportError:
        raise MachineError(f"{scheme}:// needs fsspec. {install_extra(_EXTRAS[scheme])}") from None


def overtaken(url: object) -> MachineError:
    return MachineError(f"Someone else changed {url} while this command ran, so it stopped. Run it again.")


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.fullmatch(name) and len(value) >= 8:
            text = text.replace(value, f"${name}")
    return _SECRET_IN_URL.sub("", text)


def _described(info: dict[str, Any]) -> StoredObject:
    if info["type"] == "directory":
        return FOLDER
    written = info.get("LastModified") or info.get("mtime") or 0
    mtime = written.timestamp() if isinstance(written, datetime) else float(written)
    return StoredObject(int(info["size"]), mtime, str(info.get("ETag") or info.get("generation") or mtime))


def _callback(advance: Callable[[int], None]) -> Any:
    from fsspec.callbacks import Callback

    callback = Callback()
    callback.relative_update = advance
    return callback

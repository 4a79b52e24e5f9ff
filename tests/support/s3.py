"""A real S3 server on loopback, and an environment in which no client can look anywhere else."""

import importlib.util
import os
import shutil
import subprocess
import time
import urllib.request
import uuid
from contextlib import contextmanager
from pathlib import Path

from migrate.triton.process import free_ports
from tests.support.environment import require

USER, SECRET = "test-access-key", "test-secret-key"


def client_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def s3_server(folder):
    """Yields its endpoint."""
    require(shutil.which("minio"), "there is no minio on PATH: run .ci/install-s3")
    require(importlib.util.find_spec("s3fs"), "there is no s3fs: install the `s3` extra")
    ports = free_ports("127.0.0.1", 0, 0, 0)
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder), "MINIO_CI_CD": "on"}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    addresses = "--address", f"127.0.0.1:{ports.http}", "--console-address", f"127.0.0.1:{ports.grpc}"
    command = ["minio", "server", "--quiet", *addresses, str(folder / "data")]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, env=settings | {"PATH": os.environ["PATH"]}, stdout=log, stderr=log)
    try:
        endpoint, deadline = f"http://127.0.0.1:{ports.http}", time.monotonic() + 60
        while not _answers(f"{endpoint}/minio/health/cluster"):
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.05)
        yield endpoint
    finally:
        server.kill()
        server.wait()


def _answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).close()
    except OSError:
        return False
    return True


class Bucket:
    """A new one, with a client that shares no code with the package's."""

    def __init__(self, endpoint, name=None):
        import s3fs

        self.name = name or f"b{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.fs = s3fs.S3FileSystem(key=USER, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)
        self.fs.call_s3("create_bucket", Bucket=self.name)

    def put(self, folder, prefix):
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        return self.write({str(path.relative_to(folder)): path.read_bytes() for path in files}, prefix)

    def write(self, files, prefix):
        if files:
            self.fs.pipe({f"{self.name}/{prefix}/{name}": content for name, content in files.items()})
        return f"{self.url}/{prefix}"

    def read(self, prefix):
        names = self.fs.find(start := f"{self.name}/{prefix}/")
        contents = self.fs.cat_ranges(names, None, None, on_error="raise")
        return {name.removeprefix(start): content for name, content in zip(names, contents, strict=True)}

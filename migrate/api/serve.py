"""`serve`: a repository on a running Triton."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from pydantic import PrivateAttr

from migrate.api.urls import takes_urls
from migrate.common.files import StrPath, absolute
from migrate.common.notes import Notes
from migrate.common.paths import check_utf8
from migrate.common.progress import progress
from migrate.common.reports import Block, Grid, Report, noted
from migrate.common.working_copies import origin_of
from migrate.deploy.bucket_serving import downloading_into, location_for_triton
from migrate.deploy.changeover import check_answers, check_ensembles, untried_notes
from migrate.deploy.launch import check_loadable, launcher_for, load_seconds
from migrate.errors import MachineError, os_errors_as
from migrate.repository.history import settle_if_possible
from migrate.repository.versions import converted_names, served_version
from migrate.tables.native_library import numpy_notes
from migrate.triton.client import Connection
from migrate.triton.flags import TritonFlags
from migrate.triton.process import TritonProcess, free_ports


class Server(Report):
    """A running Triton. Use it in a `with` block, or call `stop`."""

    repository: Path
    served_versions: dict[str, int]
    """The version of each converted model, all of which have answered a request correctly."""
    http_url: str
    grpc_url: str
    metrics_url: str
    """This and `grpc_url` are empty where one of Triton's flags turns the service off."""
    log: Path
    """Removed when the server stops, unless Triton's --log-file chose it."""
    ensembles: tuple[str, ...] = ()
    """Those that have answered raw columns correctly."""
    notes: Notes = ()

    _process: TritonProcess = PrivateAttr()
    _resources: ExitStack = PrivateAttr()

    def blocks(self) -> Iterator[Block]:
        models = ", ".join([*(f"{name} version {n}" for name, n in self.served_versions.items()), *self.ensembles])
        yield f"Triton is serving {self.repository}. Answered a request correctly: {models}."
        rows = ("HTTP", self.http_url), ("gRPC", self.grpc_url), ("metrics", self.metrics_url), ("log", self.log)
        yield Grid(("service", "where"), [(service, where or "off") for service, where in rows])
        yield from noted(self.notes)

    def wait(self) -> None:
        """Block for as long as Triton runs."""
        self._process.wait()

    def stop(self) -> None:
        self._resources.close()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


@takes_urls(reads="repository")
def serve(
    repository: StrPath,
    *,
    host: str = "127.0.0.1",
    http_port: int = 8000,
    grpc_port: int = 8001,
    metrics_port: int = 8002,
    timeout: float = 300,
    triton_args: Sequence[str] = (),
) -> Server:
    """Start Triton, and return once every converted model and its ensembles have answered. Port 0 picks a free one.

    `triton_args` are further flags for tritonserver. It ends when this process does, even by SIGKILL.
    """
    root, flags = absolute(repository), TritonFlags.of_user(triton_args)
    settle_if_possible(root)
    check_utf8(root, "Triton's settings")
    versions = [served_version(root, name) for name in converted_names(root)]
    location = location_for_triton(origin_of(root), versions)
    for version in versions:
        check_loadable(version)
    ports = free_ports(host, http_port, grpc_port, metrics_port)

    with os_errors_as(MachineError, "start Triton"), ExitStack() as resources:
        scratch = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="hps-migrate-")))
        launcher = downloading_into(scratch, launcher_for(versions, scratch))
        process = TritonProcess(launcher, location, ports, scratch / "triton.log", flags.words, scratch)
        try:
            with progress("Waiting for Triton to load the models"):
                process.wait_until_ready(load_seconds(versions, timeout))
        except BaseException:
            process.stop(gently=False)
            raise
        resources.callback(process.stop)
        http_url, ensembles = f"http://{ports.client_host}:{ports.http}", []
        with closing(Connection(http_url)) as connection:
            for version in versions:
                check_answers(version, http_url)
                ensembles += check_ensembles(version, connection)
        grpc_url = f"{flags.grpc_scheme}://{ports.client_host}:{ports.grpc}"
        metrics_url = f"http://{ports.client_host}:{ports.metrics}/metrics"
        server = Server(
            repository=root,
            served_versions={version.name: version.number for version in versions},
            http_url=http_url,
            grpc_url=grpc_url if flags.is_on("--allow-grpc", True) else "",
            metrics_url=metrics_url if flags.is_on("--allow-metrics", True) else "",
            log=Path(flags.value("--log-file") or process.log),
            ensembles=tuple(ensembles),
            notes=(*untried_notes(root, ensembles), *numpy_notes(versions)),
        )
        server._process, server._resources = process, resources.pop_all()
    return server

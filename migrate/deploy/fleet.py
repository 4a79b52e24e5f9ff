"""The running Tritons that share a repository: they change version one at a time, and go back together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from migrate.common.progress import progress
from migrate.deploy.changeover import load_pairing, load_step, ready_versions, switch_to
from migrate.errors import InputError, MachineError, MigrateError
from migrate.repository.followers import announce, serve_steps
from migrate.repository.history import put_in_service
from migrate.repository.versions import Version, served_versions
from migrate.triton.client import Connection, TritonError

RESTART_NOTE = (
    "Merlin's plugin reads ps.json once, so Triton must be restarted to serve this change. It then loads the tables "
    "of every version that the repository keeps."
)

Urls = str | Sequence[str] | None


@dataclass(frozen=True)
class Fleet:
    """False where no --url was given."""

    replicas: tuple[Connection, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.replicas)

    @property
    def urls(self) -> tuple[str, ...]:
        return tuple(replica.url for replica in self.replicas)

    @property
    def is_local(self) -> bool:
        """Whether any of them runs on this machine."""
        return any(replica.is_local for replica in self.replicas)

    def load_pairing(self, version: Version, step: str) -> None:
        """This changes no answer, so a failure leaves nothing to put back."""
        for replica in self.replicas:
            load_pairing(replica, version, step)

    def offer_workflow(self, old: Version, new: Version) -> None:
        """Have all load the step of `new` before the switch, so that one which can't be loaded costs no request."""
        announce(new)
        record = new.manifest.workflow
        if not (record and new.target.can_reload):
            return
        if running := [replica for replica in self.replicas if ready_versions(replica, record.step)]:
            served = served_versions(old.repository, old.name)
            serve_steps([*served, new])
            self._in_turn(running, lambda replica: load_step(replica, new), old, undo=lambda: serve_steps(served))

    def change_over(self, old: Version, new: Version, notes: list[str]) -> bool:
        """Have each load `new`, which config.pbtxt already names. If one can't, name `old` again."""
        if not new.target.can_reload:
            notes.append(RESTART_NOTE)
            return False
        if old == new:  # There is nothing to go back to.
            for replica in self.replicas:
                switch_to(replica, new)
        else:
            self._in_turn(self.replicas, lambda replica: switch_to(replica, new), old, undo=lambda: put_in_service(old))
        return bool(self)

    def _in_turn(
        self,
        replicas: Sequence[Connection],
        change: Callable[[Connection], None],
        old: Version,
        undo: Callable[[], None],
    ) -> None:
        for replica in replicas:
            try:
                with progress(f"Waiting for Triton at {replica.url}"):
                    change(replica)
            except (MigrateError, KeyboardInterrupt) as error:
                undo()
                stranded = self._put_back(old, first=replica)
                if isinstance(error, KeyboardInterrupt) and not stranded:
                    raise
                raise MachineError(self._account(replica, str(error) or "Interrupted.", old, stranded)) from error

    def _put_back(self, old: Version, first: Connection) -> dict[str, str]:
        """Return why it failed, for each where it did.

        The `first` may be giving wrong answers. Those whose turn never came may have polled or restarted meanwhile.
        """
        stranded = {}
        for replica in sorted(self.replicas, key=lambda each: each is not first):
            try:
                # The failure may have left the old connection in the middle of a reply.
                with progress(f"Putting back {replica.url}"), closing(Connection(replica.url, replica.deadline)) as new:
                    switch_to(new, old)
            except MigrateError as error:
                stranded[replica.url] = str(error)
        return stranded

    def _account(self, failed: Connection, cause: str, old: Version, stranded: dict[str, str]) -> str:
        lines, count = [cause, f"The repository goes on serving version {old.number}."], len(self.replicas)
        if count > 1:
            lines.insert(0, f"Replica {self.replicas.index(failed) + 1} of {count}, {failed.url}, could not change.")
            back = (url for url in self.urls if url not in stranded)
            lines += [f"  {url} serves version {old.number}, and its answers were checked." for url in back]
        for url, reason in stranded.items():
            lines += [f"  {url} could NOT be put back:", *(f"    {line}" for line in reason.splitlines() if line)]
        if stranded:
            lines.append(
                "A server that was not put back may be answering from another version. Take it out of traffic and "
                f"restart it: it then loads version {old.number}."
            )
        return "\n".join(lines)


@contextmanager
def fleet_at(url: Urls, deadline: float) -> Iterator[Fleet]:
    """All must answer before anything changes."""
    urls = list(dict.fromkeys([url] if isinstance(url, str) else url or ()))
    if urls == [""]:
        urls = []
    if not all(isinstance(each, str) for each in urls):
        raise InputError("url should be a string, or a list with a string for each replica.")
    with ExitStack() as connections:
        replicas, failures = [], []
        for each in urls:
            try:
                replicas.append(connections.enter_context(closing(Connection(each, deadline))))
            except TritonError as error:
                if len(urls) == 1:
                    raise
                failures.append(f"\n  {error}")
        if failures:
            raise MachineError(
                f"{len(failures)} of {len(urls)} replicas did not answer, so nothing was changed.{''.join(failures)}\n"
                "Leave out the --url of one that is down: it loads what the repository serves when it starts."
            )
        yield Fleet(tuple(replicas))

"""The running Tritons that share a repository: they change version one at a time, and go back together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from migrate.common.notes import action
from migrate.common.progress import progress
from migrate.common.text import listing
from migrate.deploy.changeover import await_unloading, load_pairing, load_step, ready_versions, switch_to
from migrate.errors import InputError, MachineError, MigrateError
from migrate.repository.followers import announce, serve_steps
from migrate.repository.history import put_in_service
from migrate.repository.versions import Version, served_versions
from migrate.triton.client import Connection, TritonError

RESTART_NOTE = action(
    "Merlin's plugin reads ps.json once, so Triton must be restarted to serve this change. It then loads the tables "
    "of every version that the repository keeps."
)

Urls = str | Sequence[str] | None


class ChangeoverError(MachineError):
    """A server could not take a change. `not_put_back` may serve another version than the repository names."""

    def __init__(self, message: str, not_put_back: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.not_put_back = list(not_put_back)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"not_put_back": self.not_put_back}


@dataclass(frozen=True)
class _Outcome:
    """Of putting one replica back."""

    url: str
    failure: str | None = None
    is_ready: bool = True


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
        if old == new:
            self._catch_up(new)
        else:
            self._in_turn(self.replicas, lambda replica: switch_to(replica, new), old, undo=lambda: put_in_service(old))
        return bool(self)

    def await_unloading(self, name: str) -> None:
        """After this, a version that is still held is held by some other server."""
        for replica in self.replicas:
            await_unloading(replica, name)

    def _catch_up(self, served: Version) -> None:
        """An earlier command chose this version, so there is none to go back to. A failure spreads no further."""
        for number, replica in enumerate(self.replicas):
            try:
                with progress(f"Waiting for Triton at {replica.url}"):
                    switch_to(replica, served)
            except MigrateError as error:
                raise ChangeoverError(
                    f"{error}\nThe repository served {served} before this command, so nothing was put back. "
                    f"Another version may be answering at {listing(self.urls[number:], len(self.urls))}. Mend the "
                    "cause and run this again, or run rollback with every --url.",
                    self.urls[number:],
                ) from error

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
            except (Exception, KeyboardInterrupt) as error:
                undo()
                # This one may be giving wrong answers. Those whose turn never came may have polled or restarted.
                order = sorted(self.replicas, key=lambda each: each is not replica)
                outcomes = [_put_back(each, old) for each in order]
                if not isinstance(error, MigrateError) and not any(each.failure for each in outcomes):
                    raise
                account = "\n".join(_account(self.urls, str(error) or "Interrupted.", old, outcomes))
                raise ChangeoverError(account, [each.url for each in outcomes if each.failure]) from error


def _put_back(replica: Connection, old: Version) -> _Outcome:
    try:
        # The failure may have left the old connection in the middle of a reply.
        with progress(f"Putting back {replica.url}"), closing(Connection(replica.url, replica.deadline)) as connection:
            switch_to(connection, old)
            with suppress(TritonError):  # The health API may be restricted.
                return _Outcome(replica.url, is_ready=connection.call("is_server_ready"))
    except Exception as error:  # Whatever it is, the other replicas must have their turn.
        return _Outcome(replica.url, failure=str(error) or repr(error))
    return _Outcome(replica.url)


def _account(urls: Sequence[str], cause: str, old: Version, outcomes: Sequence[_Outcome]) -> Iterator[str]:
    if len(urls) > 1:
        yield f"Replica {urls.index(outcomes[0].url) + 1} of {len(urls)}, {outcomes[0].url}, could not change."
    yield cause
    yield f"The repository goes on serving version {old.number}."
    for each in outcomes:
        if each.failure:
            yield f"  {each.url} could NOT be put back:"
            yield from (f"    {line}" for line in each.failure.splitlines() if line)
        elif len(urls) > 1:
            yield f"  {each.url} serves version {old.number}, and its answers were checked."
    if any(each.failure for each in outcomes):
        yield (
            "A server that was not put back may be answering from another version. Take it out of traffic and "
            f"restart it: it then loads version {old.number}."
        )
    if unready := [each.url for each in outcomes if not each.is_ready]:
        yield (
            f"After the failed load, the health check of {listing(unready)} says that it is not ready. Restart it, "
            "or run Triton with --strict-readiness=false."
        )


@contextmanager
def fleet_at(url: Urls, deadline: float) -> Iterator[Fleet]:
    """All must answer, and let us use their repository API, before anything changes."""
    given = [url] if isinstance(url, str) else list(url or ())
    if not all(isinstance(each, str) for each in given):
        raise InputError("url should be a string, or a list with a string for each replica.")
    urls = [] if given == [""] else list(dict.fromkeys(given))  # As from --url "$UNSET".
    with ExitStack() as connections:
        replicas, failures = [], []
        for each in urls:
            try:
                replicas.append(connections.enter_context(closing(Connection(each, deadline))))
                replicas[-1].index()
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

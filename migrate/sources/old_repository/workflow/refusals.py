"""The two reasons for which a workflow isn't compiled."""

from collections.abc import Iterator
from contextlib import contextmanager


class NotCompilableError(Exception):
    """The compiled step can't reproduce it exactly, but NVTabular can. The message is a clause that names it."""


class NotServableError(Exception):
    """No step can serve it rightly. The message is whole sentences, with what to do."""


@contextmanager
def known_form(what: str) -> Iterator[None]:
    """Records are read as the known releases wrote them, and any other shape ends in one of these errors."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        raise NotCompilableError(f"{what} is saved in a form that hps-migrate doesn't know") from None

"""What a rule sees, and how it is reported."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from migrate.common.reports import Block, Command, Report

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Problem:
    model: str | None
    cause: str
    fix: str
    command: str | None = None
    evidence: str | None = None
    """The message that shows it, where it comes from a log or a server."""
    mild: bool = False
    """Turns an error into a warning, where it may do no harm in this deployment."""


class Finding(Report):
    rule: str
    severity: Severity
    model: str | None
    cause: str
    fix: str
    command: str | None
    evidence: str | None

    def blocks(self) -> Iterator[Block]:
        yield f"{self.severity.upper()} {self.rule}{f' ({self.model})' if self.model else ''}: {self.cause}"
        if self.evidence:
            yield f"  Seen: {self.evidence}"
        yield f"  Fix: {self.fix}"
        if self.command:
            yield Command(self.command)

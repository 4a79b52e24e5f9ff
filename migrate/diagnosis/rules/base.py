"""How a rule is declared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem, Severity

Check = Callable[[Case], Iterable[Problem]]


@dataclass(frozen=True)
class Rule:
    id: str
    """Scripts depend on it, so it never changes."""
    severity: Severity
    check: Check


class Rules(list[Rule]):
    def add(self, id: str, severity: Severity) -> Callable[[Check], Check]:
        def register(check: Check) -> Check:
            self.append(Rule(id, severity, check))
            return check

        return register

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
    one_for_each_model: bool = True
    """Whether all that it finds in a log about one model is the same failure."""


class Rules(list[Rule]):
    def add(self, id: str, severity: Severity, *, one_for_each_model: bool = True) -> Callable[[Check], Check]:
        def register(check: Check) -> Check:
            self.append(Rule(id, severity, check, one_for_each_model))
            return check

        return register

"""Runs the rules, and orders what they find."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from migrate.common.text import printable
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import SEVERITIES, Finding, Problem
from migrate.diagnosis.rules import RULES
from migrate.errors import InputError, os_errors_as


def examine(case: Case) -> list[Finding]:
    """Errors first, and a cause before its consequences."""
    with os_errors_as(InputError, "read the repository"):
        for rule in RULES:
            problems = [_as_of_the_end(case, each) for each in rule.check(case)]
            quotes = {each.evidence for each in problems if each.evidence and rule.severity != "info"}
            case.explained |= quotes
            case.has_failure |= rule.severity == "error" and bool(quotes)
            for problem in _without_repeats(problems) if rule.one_for_each_model else problems:
                # A log or a folder's name can hold what is no text at all, which JSON then refuses.
                texts = {key: value and printable(value) for key, value in vars(problem).items() if key != "mild"}
                case.found.append(Finding(rule=rule.id, severity="warning" if problem.mild else rule.severity, **texts))
    return sorted(case.found, key=lambda finding: SEVERITIES.index(finding.severity))


def _as_of_the_end(case: Case, problem: Problem) -> Problem:
    """It stays a warning, since a report may follow a failure with the log of another server, where all is well."""
    is_down = case.server is not None and problem.model not in case.live
    if problem.evidence and not is_down and case.log.loaded_after(problem.model, problem.evidence):
        return replace(problem, cause=f"{problem.cause} Later in the log it loads, so this may be mended.", mild=True)
    return problem


def _without_repeats(problems: Iterable[Problem]) -> Iterator[Problem]:
    """A log tells of one failure several times, with and without the model's name, and the files may show it too."""
    by_model: dict[str | None, list[Problem]] = {}
    for problem in dict.fromkeys(problems):
        by_model.setdefault(problem.model, []).append(problem)
    for model, own in by_model.items():
        logged = [problem for problem in own if problem.evidence]
        if direct := [problem for problem in own if not problem.evidence]:
            yield replace(direct[0], evidence=logged[0].evidence if logged else None)
            yield from direct[1:]
        elif model is not None or len(by_model) == 1:
            # A report often quotes half of a message before the log that has all of it.
            yield max(logged, key=lambda problem: len(problem.cause))

"""How a row of the table of known messages is declared, and how rows become rules."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem, Severity
from migrate.diagnosis.log import Hit
from migrate.diagnosis.rules.base import Check, Rule


@dataclass(frozen=True)
class KnownMessage:
    rule: str
    patterns: Sequence[str]
    """As for Log.find. The group `model` names the model, which is otherwise the one whose load fails.
    One that begins with plain letters is searched for many times faster than one that begins with a choice."""
    cause: str
    fix: str
    """Both can name the patterns' groups, as in {port}."""
    command: Callable[[Case, str | None], str | None] | None = None
    severity: Severity = "error"
    precedes: str | None = None
    """For a message with no model's name: words of the failure that Triton reports next, which has the name."""
    unless: str | None = None
    """Words that, anywhere in the log, leave the message to another rule."""
    not_in_warnings: bool = False
    """For words that a server also logs when it has found a way around the trouble."""
    is_general: bool = False
    """For words that many failures share. They count only in an error that no earlier rule has explained."""
    is_symptom: bool = False
    """A failure to load can be its cause, so it is listed after those."""


def with_messages(rule: Rule, table: Sequence[KnownMessage]) -> Rule:
    rows = [row for row in table if row.rule == rule.id]
    return replace(rule, check=partial(_problems, rule.check, rows)) if rows else rule


def rules_of(rows: Sequence[KnownMessage]) -> list[Rule]:
    """For ids that have no check of their own. `with_messages` gives them their rows."""
    return [Rule(id, severity, lambda case: ()) for id, severity in {row.rule: row.severity for row in rows}.items()]


def _problems(check: Check, rows: Sequence[KnownMessage], case: Case) -> Iterator[Problem]:
    yield from check(case)
    # Of a rule's rows, the first that matches speaks for the model, so the table has the more exact ones first.
    first: dict[str | None, Problem] = {}
    for row in rows:
        hits = [hit for hit in case.log.find(*row.patterns) if _counts(case, row, hit)]
        for hit in () if hits and row.unless and case.log.first(row.unless) else hits:
            problem = _problem(case, row, hit)
            yield replace(first.setdefault(problem.model, problem), evidence=hit.quote)


def _counts(case: Case, row: KnownMessage, hit: Hit) -> bool:
    if row.is_general:
        is_explained = case.log.is_quoted(hit, case.explained) or (hit.model and case.has_error(hit.model))
        return hit.is_error and not is_explained
    return not (row.not_in_warnings and hit.is_warning)


def _problem(case: Case, row: KnownMessage, hit: Hit) -> Problem:
    words = {group: hit.word(group) for group in hit.groups}
    model = words.get("model") or (case.log.model_of(hit, row.precedes) if row.precedes else hit.model)
    command = row.command(case, model) if row.command else None
    return Problem(model, row.cause.format_map(words), row.fix.format_map(words), command, hit.quote)

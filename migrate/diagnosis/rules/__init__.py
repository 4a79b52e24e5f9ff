"""Every rule, in the order in which they run: causes before their consequences."""

from importlib import import_module

from migrate.diagnosis.rules.base import Rule
from migrate.diagnosis.rules.known_messages import KNOWN_MESSAGES
from migrate.diagnosis.rules.message_rules import rules_of, with_messages

_FAMILIES = (
    "backends layout engines ensembles parameter_server volatile_db conversions history placement consequences "
    "batching profilers"
)


def _in_order() -> list[Rule]:
    families = {name: import_module(f"{__name__}.{name}").rules for name in (*_FAMILIES.split(), "unexplained")}
    coded = {rule.id for rules in families.values() for rule in rules}
    rows = [row for row in KNOWN_MESSAGES if row.rule not in coded]
    families["backends"] = [*families["backends"], *rules_of([row for row in rows if not row.is_symptom])]
    families["consequences"] = [*families["consequences"], *rules_of([row for row in rows if row.is_symptom])]
    return [with_messages(rule, KNOWN_MESSAGES) for rules in families.values() for rule in rules]


RULES = _in_order()

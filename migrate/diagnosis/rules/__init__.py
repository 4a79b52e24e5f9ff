"""Every rule, in the order in which they run: causes before their consequences."""

from importlib import import_module

from migrate.diagnosis.rules.base import Rule

_FAMILIES = (
    "backends layout engines ensembles parameter_server volatile_db conversions placement consequences batching "
    "profilers"
)
RULES: list[Rule] = [rule for family in _FAMILIES.split() for rule in import_module(f"{__name__}.{family}").rules]

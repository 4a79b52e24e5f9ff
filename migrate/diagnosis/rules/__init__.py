"""Every rule, in the order in which they run: causes before their consequences."""

from migrate.diagnosis.rules import (
    backends,
    batching,
    consequences,
    conversions,
    engines,
    ensembles,
    layout,
    parameter_server,
    placement,
    profilers,
)

_FAMILIES = (
    backends,
    layout,
    engines,
    ensembles,
    parameter_server,
    conversions,
    placement,
    consequences,
    batching,
    profilers,
)
RULES = [rule for family in _FAMILIES for rule in family.rules]

"""Errors in a log that no other rule explains. They are quoted, so that such a log never passes for healthy."""

import re
from collections.abc import Iterator

from migrate.common.text import counted
from migrate.diagnosis.advice import CONVERT_INSTEAD
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.log import excerpt, squeezed
from migrate.diagnosis.rules.base import Rules

rules = Rules()

_MOST = 5
# These only say that something has failed, which adds nothing to a finding that says what.
_ECHO = re.compile(
    r"""
    failed to load all models | traceback \(most recent call last\) | terminate called without | had error:
    | failed to maintain requested | failed to retrieve results | exited with code | no address added out of
    | failed to finalize cuda memory manager | ---(?:begin|end) node | &&&& failed | engine set up failed
    | failed to parse onnx file | parsing model failed | failed to create engine from model | building engine failed
    | engine could not be created from network | assertion engine(?:ptr)? != nullptr
    | exception:$ | process received signal | terminate called after throwing an instance of '[^']*'$
    | server is not ready | from ld_preload cannot be preloaded | plugin[^:]{0,100}: cannot open shared
    """,
    re.VERBOSE,
)
_ENGINE_ECHO = re.compile(
    r"error code \d+: | engine deserialization failed | invalid_(?:config|state) | invalid engine", re.VERBOSE
)
_FROM_HUGECTR = re.compile(r"\[(?:HCTR|HUGECTR|HCDEBUG)\]|HugeCTR::")


@rules.add("log-error", "error", one_for_each_model=False)
def log_error(case: Case) -> Iterator[Problem]:
    logged = [finding for finding in case.found if finding.evidence and finding.severity != "info"]
    has_cause = any(finding.rule.startswith(("engine-", "plugin-", "gpu-", "driver-")) for finding in logged)
    errors = {
        error: words
        for error in case.log.errors_besides(case.explained)
        if not (_ENGINE_ECHO.search(words := squeezed(error)) and has_cause)
    }
    shown = [error for error, words in errors.items() if not _ECHO.search(words)]
    if not shown and not case.has_failure:
        shown = list(errors)
    for number, error in enumerate(shown[:_MOST], 1):
        cause = "The log has an error that no rule explains."
        fix = "Act on the message. The lines before it often say more, as does the server's --log-verbose=1."
        if _FROM_HUGECTR.search(error):
            cause = "HugeCTR reported an error that no rule explains."
            fix = f"{CONVERT_INSTEAD} Otherwise, check the message against ps.json and the model's files."
        if number == _MOST < len(shown):
            cause += f" The log goes on with {counted(len(shown) - _MOST, 'other')}."
        yield Problem(None, cause, fix, evidence=excerpt(error))

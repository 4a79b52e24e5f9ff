"""Failures that follow from others, or that no other rule explains."""

import re
from collections.abc import Iterator

from migrate.common.text import listing
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.log import LOAD_FAILURE, MOST_FAILURES
from migrate.diagnosis.rules.base import Rules

rules = Rules()

_DEPENDS = r"ensemble '(?P<ensemble>[^']+)' depends on '(?P<step>[^']+)' which"
# With these, the model may well load.
_LOADS_ANYWAY = ("ps-", "files-changed", "batching-changes-scores", "wrong-device")


@rules.add("load-failed", "error")
def load_failed(case: Case) -> Iterator[Problem]:
    followers = {hit.word("ensemble") for hit in case.log.find(_DEPENDS)}
    fix = "Act on Triton's reason. The lines before it in the log often say more, as does --log-verbose=1."
    explained, reported = _stopped(case) | followers, False
    explained |= {each.model for each in case.found if case.log.loaded_after(each.model, each.evidence or "")}
    for hit in case.log.find(LOAD_FAILURE, most=MOST_FAILURES):
        reported = True
        # A version that was replaced is listed as unavailable too.
        if not (hit.model in explained or re.match(r"unload(ed|ing)", hit.rest)):
            yield Problem(hit.model, "Triton could not load it.", fix, evidence=hit.quote)
    is_explained = reported or followers or any(finding.severity == "error" for finding in case.found)
    if not is_explained and (last := case.log.first(r"failed to load all models")):
        cause = "A model failed to load, and this part of the log doesn't say which."
        yield Problem(None, cause, "Give the whole log, from Triton's start.", evidence=last.quote)


@rules.add("ensemble-step-failed", "error")
def ensemble_step_failed(case: Case) -> Iterator[Problem]:
    failed = _stopped(case) - set(case.live)
    waiting = [model for model in case.models if model.name not in case.live]
    while followers := [model for model in waiting if failed.intersection(model.steps)]:
        for model in followers:
            yield _follows(model.name, listing(step for step in model.steps if step in failed))
        failed |= {model.name for model in followers}
        waiting = [model for model in waiting if model not in followers]
    for hit in case.log.find(_DEPENDS):
        yield _follows(hit.word("ensemble"), hit.word("step"), hit.quote)
    for hit in case.log.find(r"ensemble (?P<ensemble>[\w.-]{1,200}?) contains models that are not available"):
        if steps := [name for name in re.split(r"[\s,:]+", hit.rest) if name in failed]:
            yield _follows(hit.word("ensemble"), listing(steps), hit.quote)


@rules.add("model-not-loaded", "warning")
def model_not_loaded(case: Case) -> Iterator[Problem]:
    for model in case.models if case.server else ():
        if model.name not in case.live and not case.has_error(model.name):
            fix = (
                "Load it, if Triton runs with --model-control-mode=explicit, and check --model-repository. "
                "A configuration that Triton refuses shows only in its log, so add --log."
            )
            yield Problem(model.name, "It is in the repository, and the server doesn't have it ready.", fix)


def _stopped(case: Case) -> set[str | None]:
    return {each.model for each in case.found if each.severity == "error" and not each.rule.startswith(_LOADS_ANYWAY)}


def _follows(ensemble: str, steps: str, evidence: str | None = None) -> Problem:
    cause = f"The ensemble can't load because its step {steps} can't."
    return Problem(ensemble, cause, f"Fix {steps} first.", evidence=evidence)

"""What a convert, update, rollback or build leaves when it is killed."""

from collections.abc import Iterator

from migrate.common.text import listing
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.rules.base import Rules
from migrate.errors import InputError
from migrate.repository.followers import disagreements
from migrate.repository.history import is_being_changed
from migrate.repository.recovery import leftovers
from migrate.repository.staging import abandoned_stages

rules = Rules()


@rules.add("command-interrupted", "error")
def command_interrupted(case: Case) -> Iterator[Problem]:
    fix = "Run that command again. It first finishes or undoes what was begun."
    stages = abandoned_stages(case.repository) if case.repository else {}
    for stage, published in stages.items():
        if published:
            yield Problem(None, f"A convert was killed after {listing(published)}, with more models to come.", fix)
        else:
            yield Problem(None, f"A command was killed, and left {stage}.", fix, mild=True)
    for model in (model for model in case.models if model.converted):
        if (files := leftovers(model.converted[-1])) and not is_being_changed(model.converted[-1]):
            yield Problem(model.name, f"A command was killed, and left {listing(files)}.", fix, mild=True)


@rules.add("versions-at-odds", "error")
def versions_at_odds(case: Case) -> Iterator[Problem]:
    fix = "If a command was killed, run it again. Any update, rollback or serve first makes the others follow."
    for model in (model for model in case.models if model.converted):
        try:
            causes = list(disagreements(model.converted))
        except InputError as error:
            causes = [str(error)]
        if causes and not is_being_changed(model.converted[-1]):
            yield Problem(model.name, " ".join(causes), fix)

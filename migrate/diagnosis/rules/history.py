"""What earlier commands left: a job that was killed, a recorded problem, a workflow apart from its weights."""

from collections.abc import Iterator

from migrate.common.text import listing
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.rules.base import Rules
from migrate.errors import InputError
from migrate.repository.followers import adapter_folder, disagreements
from migrate.repository.history import is_being_changed
from migrate.repository.recovery import leftovers
from migrate.repository.staging import abandoned_stages, displaced_models
from migrate.sources.old_repository.ensembles import could_mix_days
from migrate.sources.old_repository.standalone.old_protocol import SCORES

rules = Rules()


@rules.add("command-interrupted", "error")
def command_interrupted(case: Case) -> Iterator[Problem]:
    fix = "Run that command again. It first finishes or undoes what was begun."
    stages = abandoned_stages(case.repository) if case.repository else {}
    displaced = displaced_models(case.repository) if case.repository else {}
    for stage, published in stages.items():
        if names := [name for name, place in displaced.items() if place.is_relative_to(stage)]:
            yield Problem(None, f"A convert --replace was killed, and {stage} has the only {listing(names)}.", fix)
        elif published:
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


@rules.add("problem-recorded", "error")
def problem_recorded(case: Case) -> Iterator[Problem]:
    fix = "Mend that, then give the old repository to update, or convert it into an empty folder."
    for model, version in case.converted:
        for problem in version.manifest.problems:
            yield Problem(model.name, f"convert found a problem with version {version.number}. {problem}", fix)


@rules.add("workflow-unpaired", "warning")
def workflow_unpaired(case: Case) -> Iterator[Problem]:
    for _, version in case.converted:
        record, adapter = version.manifest.workflow, adapter_folder(version)
        for model in case.models:
            if record and adapter and could_mix_days(model.config, record.step, adapter.name):
                cause = (
                    f"It calls {record.step} and then {adapter.name}. During an update or a rollback, one day's ids "
                    "could meet the other day's weights."
                )
                fix = f"Put one step in place of the two: {record.step}, with only its output {SCORES} mapped."
                yield Problem(model.name, cause, fix)

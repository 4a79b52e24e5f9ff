"""Converted models that are no longer what was verified."""

from collections.abc import Iterator

from migrate.common.reports import command_line
from migrate.common.text import listing
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.models import manifest_error
from migrate.diagnosis.rules.base import Rules
from migrate.errors import MigrateError
from migrate.repository.followers import changed_workflow_files
from migrate.repository.ps_binding import entry_name, has_own_entry, stands_alone
from migrate.repository.ps_config import read_ps
from migrate.repository.versions import PLAN_FILE, PS_FILE
from migrate.sources.hugectr.misreadings import misreading
from migrate.tables.store import changed_files, open_store
from migrate.triton.config import CONFIG_FILE, data_type
from migrate.triton.models import type_name

rules = Rules()
_READ_THE_NETWORK = ("tensorrt", "onnxruntime")
"""These backends complete a config from the model's file, and run each dynamic batch as one."""


@rules.add("files-changed", "error")
def files_changed(case: Case) -> Iterator[Problem]:
    fix = "Restore the files from a copy, or convert the checkpoint again."
    for model in case.models:
        for version in model.written:
            if error := manifest_error(version):
                yield Problem(model.name, error, fix)
            elif changed := [*changed_files(version), *changed_workflow_files(version)]:
                yield Problem(model.name, f"Missing or changed since the conversion: {listing(changed)}.", fix)


@rules.add("ps-other-tables", "error")
def ps_other_tables(case: Case) -> Iterator[Problem]:
    explained = {
        finding.model
        for finding in case.found
        if finding.rule.startswith(("ps-", "files-")) and finding.severity == "error"
    }
    fix = "Convert the checkpoint into this repository, under the name that you want, rather than copying its folder."
    for model, version in case.converted:
        if not version.needs_ps_entry or explained & {model.name, None}:
            continue
        try:
            open_store(version).check_files()
            if stands_alone(version) and read_ps(version.repository) and not has_own_entry(version):
                cause = f"{PS_FILE} has no entry for its tables. The CPU backend reads them from the model's folder, "
                yield Problem(model.name, cause + "but hps-migrate's first release may read another's.", fix, mild=True)
            elif version.target.has_engine and (name := entry_name(version)) != version.ps_name:
                cause = f"Its engine reads its tables through the entry {name!r}, which goes when that version does."
                yield Problem(model.name, cause, fix, mild=True)
        except MigrateError as error:
            yield Problem(model.name, str(error), fix)


@rules.add("checkpoint-misread", "warning")
def checkpoint_misread(case: Case) -> Iterator[Problem]:
    for model, version in case.converted:
        if fault := misreading(version):
            yield Problem(model.name, fault, "Add a sound version with hps-migrate update, and score it with --data.")


@rules.add("engine-unverified", "warning")
def engine_unverified(case: Case) -> Iterator[Problem]:
    for model, version in case.converted:
        if model.backend == "tensorrt" and not version.manifest.engine and (version.folder / PLAN_FILE).is_file():
            cause = f"{version.folder / PLAN_FILE} was not built by hps-migrate, so its answers were never checked."
            command = command_line("hps-migrate", "build", version.serve_root, "--name", model.name)
            yield Problem(model.name, cause, "Build it again, which checks it against the checkpoint.", command)


@rules.add("config-against-model", "error")
def config_against_model(case: Case) -> Iterator[Problem]:
    fix = f"Undo the edit to {CONFIG_FILE}. For larger batches, convert again with a higher --max-batch-size."
    for model, version in case.converted:
        config, manifest = model.config, version.manifest
        if config.max_batch_size > (most := manifest.options.max_batch_size):
            cause = f"Its max_batch_size is {config.max_batch_size:,}, and it was converted for at most {most:,} rows."
            yield Problem(model.name, cause, fix, mild=model.backend != "tensorrt" and not manifest.mixes_samples)
        for tensors, specs in (config.input, manifest.inputs), (config.output, manifest.outputs):
            start = 1 if config.max_batch_size else 0
            wanted = sorted(f"{s.name} {type_name(data_type(s.dtype))} {s.dims[start:]}" for s in specs)
            found = sorted(f"{tensor.name} {type_name(tensor.data_type)} {list(tensor.dims)}" for tensor in tensors)
            if found != wanted and (found or model.backend not in _READ_THE_NETWORK):
                cause = f"{CONFIG_FILE} declares {listing(found) or 'nothing'}, where the model has {listing(wanted)}."
                yield Problem(model.name, cause, fix)


@rules.add("batching-changes-scores", "error")
def batching_changes_scores(case: Case) -> Iterator[Problem]:
    for model, version in case.converted:
        # The CPU backend runs such a model's requests one by one, however they arrive.
        if version.manifest.mixes_samples and model.backend in _READ_THE_NETWORK and model.config.max_batch_size > 0:
            cause = "Its scores depend on the other rows of a batch, and Triton may merge the requests of its clients."
            yield Problem(model.name, cause, "Set max_batch_size back to 0, with -1 as the first of the dims.")

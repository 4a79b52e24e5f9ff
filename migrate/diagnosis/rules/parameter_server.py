"""ps.json against the engine, config.pbtxt and the tables. HPS answers most of these wrongly, without failing."""

from collections.abc import Iterator
from math import prod
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.text import listing
from migrate.diagnosis.advice import UNWRITTEN
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.ps_entries import PsUse
from migrate.diagnosis.rules.base import Rules
from migrate.errors import InputError, MigrateError
from migrate.repository.ps_binding import stands_alone
from migrate.repository.ps_config import MOST_BUFFERS, ps_document
from migrate.tables.store import open_store
from migrate.tables.table import KEY_FILE, open_folder

rules = Rules()


@rules.add("ps-invalid", "error")
def ps_invalid(case: Case) -> Iterator[Problem]:
    fix = "Restore or correct ps.json. One file holds the entries of all of a server's models."
    for model, fault in case.lookups.faults:
        yield Problem(model, fault, fix)


@rules.add("ps-table-path", "error")
def ps_table_path(case: Case) -> Iterator[Problem]:
    fix = "Set sparse_files to the model's own table folders, in order, as the server sees them."
    for lookup in case.lookups.usable:
        listed, version = lookup.entry.sparse_files, lookup.version
        if version and len(listed) != (count := len(version.manifest.tables)):
            yield Problem(lookup.name, f"{lookup.place} lists {len(listed)} tables, and the model has {count}.", fix)
            continue
        if version and version.needs_push and lookup.entry.redis_table_ids and not lookup.uses_hps:
            try:
                open_store(version).check()
            except MigrateError as error:
                yield Problem(lookup.name, str(error), "Make the cluster reachable, and run hps-migrate tables push.")
            continue
        if version and stands_alone(version):
            continue
        for number, path in enumerate(listed):
            folder, subject = lookup.folder(path), f"{lookup.place}: table {number} is at {path}"
            own = version and version.folder / version.manifest.tables[number].folder
            if folder is None and "://" not in path:
                # Only the server may be able to see it.
                unsure = not version and (lookup.uses_hps or Path(path).is_absolute())
                yield Problem(lookup.name, f"{subject}, which isn't on this machine.", fix, mild=unsure)
            elif folder and (
                lost := [name for name in (KEY_FILE, lookup.entry.rows.file) if not (folder / name).is_file()]
            ):
                yield Problem(lookup.name, f"{subject}, which lacks the file {listing(lost)}.", fix)
            elif folder and own and folder.resolve() != own.resolve():
                yield Problem(lookup.name, f"{subject}, but the dense weights were trained with {own}.", fix)
            elif folder and version and lookup.uses_hps and not Path(path).is_absolute():
                cause = f"{subject}, which Merlin's plugin looks for in the server's working directory."
                yield Problem(lookup.name, cause, fix, mild=True)


@rules.add("ps-width", "error")
def ps_width(case: Case) -> Iterator[Problem]:
    fix = "Set embedding_vecsize_per_table to each table's trained width. If it is right, copy the table again."
    for lookup in case.lookups.usable:
        widths, listed = list(lookup.entry.embedding_vecsize_per_table), lookup.entry.sparse_files
        trained = [table.width for table in lookup.version.manifest.tables] if lookup.version else widths
        if widths != trained:
            yield Problem(lookup.name, f"{lookup.place} gives the widths {widths}; the model has {trained}.", fix)
        elif len(widths) != len(listed) and not lookup.version:
            yield Problem(lookup.name, f"{lookup.place} gives {len(widths)} widths for {len(listed)} tables.", fix)
        else:
            for folder, width in _whole_tables(lookup):
                try:
                    open_folder(folder, width, lookup.entry.rows)
                except InputError as error:
                    yield Problem(lookup.name, f"{lookup.place}: {error}", fix)


@rules.add("ps-key-limit", "error")
def ps_key_limit(case: Case) -> Iterator[Problem]:
    fix = "Raise max_batch_size or maxnum_catfeature_query_per_table_per_sample in ps.json to what the model takes."
    for lookup in case.lookups.usable:
        entry, limits = lookup.entry, lookup.entry.maxnum_catfeature_query_per_table_per_sample
        rows, needs = _largest_request(lookup)
        if len(limits) < len(entry.sparse_files):
            cause = f"{lookup.place} gives {len(limits)} key limits for {len(entry.sparse_files)} tables."
            yield _for_hps(lookup, cause, fix)
        for number, (limit, keys) in enumerate(zip(limits, needs, strict=False)):
            if rows * keys > entry.max_batch_size * limit:
                cause = (
                    f"{lookup.place} allows {entry.max_batch_size:,} x {limit} keys in a lookup of table {number}, and "
                    f"the model takes {rows:,} x {keys}. {UNWRITTEN}"
                )
                yield _for_hps(lookup, cause, fix)


@rules.add("ps-devices", "error")
def ps_devices(case: Case) -> Iterator[Problem]:
    fix = "List the same GPUs in deployed_device_list and in the gpus of instance_group."
    for lookup in case.lookups.usable:
        if (model := lookup.model) is None or model.backend not in ("tensorrt", "hps") or "KIND_CPU" in model.kinds:
            continue
        deployed = list(lookup.entry.deployed_device_list)
        groups = [list(group.gpus) for group in model.config.instance_group] or [[]]
        if absent := sorted({gpu for gpus in groups for gpu in gpus} - set(deployed)):
            cause = f"It has instances on GPU {listing(absent)}, and {lookup.place} has only {deployed}. {UNWRITTEN}"
            yield _for_hps(lookup, cause, fix)
        elif lookup.uses_hps and not all(groups):
            cause = f"With no gpus it runs on every GPU, and answers wrongly on any but {deployed} ({lookup.place})."
            yield Problem(lookup.name, cause, fix, mild=True)


@rules.add("ps-key-type", "error")
def ps_key_type(case: Case) -> Iterator[Problem]:
    fix = "Set supportlonglong to true for INT64 keys, and to false for INT32 keys, which Merlin's plugin needs."
    for lookup in case.lookups.usable:
        types = {tensor.data_type for tensor in lookup.key_inputs}
        wide = None if len(types) != 1 else pb.TYPE_INT64 in types
        if lookup.version:
            wide = lookup.version.manifest.options.target.key_dtype == "int64"
        elif lookup.model and lookup.model.backend == "hps":
            wide = True
        if wide is not None and wide != lookup.int64_keys:
            setting, keys = str(lookup.int64_keys).lower(), "INT64" if wide else "INT32"
            cause = f"{lookup.path.name} has supportlonglong: {setting}, and the model takes {keys} keys."
            yield Problem(lookup.name, cause, fix, mild=not (wide or lookup.uses_hps or lookup.version))
        elif not (lookup.int64_keys or lookup.version) and (key := _key_beyond_32_bits(lookup)):
            cause = f"A table of {lookup.place} stores the key {key}, and HPS keeps only its low 32 bits."
            yield Problem(lookup.name, cause, "Serve it with INT64 keys, which the bundled plugin takes.")


@rules.add("ps-hit-rate", "error")
def ps_hit_rate(case: Case) -> Iterator[Problem]:
    for lookup in case.lookups.usable:
        entry = lookup.entry
        is_dynamic = (
            entry.gpucache and not entry.use_static_table and entry.embedding_cache_type not in ("static", "uvm")
        )
        if is_dynamic and entry.hit_rate_threshold < 1:
            cause = (
                f"{lookup.place} has a hit_rate_threshold of {entry.hit_rate_threshold:g}. Once that share of a "
                "batch's keys is cached, HPS answers the others with the default value, though they were trained."
            )
            yield _for_hps(lookup, cause, "Set hit_rate_threshold to 1.0. Left out, it is 0.9.")


@rules.add("ps-default-value", "error")
def ps_default_value(case: Case) -> Iterator[Problem]:
    for lookup in case.lookups.usable:
        if any(values := list(lookup.entry.default_value_for_each_table[: len(lookup.entry.sparse_files)])):
            cause = f"{lookup.place} fills the vector of an unknown key with {values}. HugeCTR trained with zeros."
            # A model from another framework may want it so.
            yield Problem(lookup.name, cause, "Set default_value_for_each_table to 0.0.", mild=not lookup.version)


@rules.add("ps-buffer-pool", "error")
def ps_buffer_pool(case: Case) -> Iterator[Problem]:
    if (lookup := case.lookups.first_with_hps) is None:
        return
    # HPS makes the pools of every entry, served or not.
    for entry in case.lookups.document["models"]:
        for key in "num_of_worker_buffer_in_pool", "num_of_refresher_buffer_in_pool":
            if isinstance(count := entry.get(key), int | float) and not 0 <= count <= MOST_BUFFERS:
                cause = (
                    f"{lookup.path.name}, model {entry.get('model')!r} has a {key} of {count}. HPS has room for "
                    f"{MOST_BUFFERS}, and crashes with more."
                )
                yield Problem(
                    lookup.name, cause, f"Set it to {MOST_BUFFERS} or less. Further instances wait their turn."
                )


def _for_hps(lookup: PsUse, cause: str, fix: str) -> Problem:
    if not lookup.uses_hps:
        cause += " That holds for NVIDIA's HPS; the bundled plugin and the CPU backend ignore the setting."
    return Problem(lookup.name, cause, fix, mild=not lookup.uses_hps)


def _whole_tables(lookup: PsUse) -> Iterator[tuple[Path, int]]:
    for path, width in zip(lookup.entry.sparse_files, lookup.entry.embedding_vecsize_per_table, strict=False):
        if (folder := lookup.folder(path)) and all(
            (folder / name).is_file() for name in (KEY_FILE, lookup.entry.rows.file)
        ):
            yield folder, width


def _largest_request(lookup: PsUse) -> tuple[int, list[int]]:
    """Its rows, and each table's keys in a row, as far as the files tell."""
    entry = lookup.entry
    if lookup.version:
        needed = ps_document(lookup.version)["models"][0]
        return needed["max_batch_size"], needed["maxnum_catfeature_query_per_table_per_sample"]
    rows = lookup.model.config.max_batch_size if lookup.model else 0
    keys = list(entry.maxnum_catfeature_query_per_table_per_sample)
    if len(lookup.key_inputs) == len(entry.sparse_files) == 1:
        dims = list(lookup.key_inputs[0].dims)[0 if rows else 1 :]
        keys = [prod(dims)] if dims and min(dims) > 0 else keys
    return rows or entry.max_batch_size, keys


def _key_beyond_32_bits(lookup: PsUse) -> int | None:
    for folder, width in _whole_tables(lookup):
        try:
            for keys, _, _ in open_folder(folder, width, lookup.entry.rows).key_blocks():
                if len(wide := keys[(keys < -(2**31)) | (keys >= 2**32)]):
                    return int(wide[0])
        except InputError:
            continue
    return None

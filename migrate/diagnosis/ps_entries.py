"""ps.json's entries, each with the model that reads it and what that model needs of it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.json_files import read_text
from migrate.common.paths import places_of
from migrate.common.row_formats import ROW_FORMATS, RowFormat
from migrate.common.schema import Index, OneOrMany, Real, Size, parse
from migrate.diagnosis.models import ExaminedModel
from migrate.errors import InputError
from migrate.repository.ps_binding import entry_name, has_own_entry, stands_alone
from migrate.repository.ps_config import PsEntry, local_folder, read_ps_file
from migrate.repository.versions import PLUGIN_FILE, Version, parse_ps_name


class Entry(PsEntry):
    """With HPS's defaults."""

    model: str
    maxnum_catfeature_query_per_table_per_sample: OneOrMany[Index] = ()
    deployed_device_list: OneOrMany[Index] = ()
    max_batch_size: Size = 64
    hit_rate_threshold: Real = 0.9
    embedding_cache_type: str = "dynamic"
    use_static_table: bool = False

    @property
    def rows(self) -> RowFormat:
        return ROW_FORMATS[self.row_format]


@dataclass(frozen=True)
class PsUse:
    path: Path
    entry: Entry
    int64_keys: bool
    model: ExaminedModel | None
    version: Version | None
    """Where this package converted the model."""
    uses_hps: bool
    """False where the bundled plugin or the CPU backend reads the entry. They ignore HPS's limits and caches."""

    @property
    def name(self) -> str:
        return self.model.name if self.model else self.entry.model

    @property
    def place(self) -> str:
        return f"{self.path.name}, model {self.entry.model!r}"

    @property
    def key_inputs(self) -> list[Any]:
        if self.model is None or self.model.backend != "tensorrt":
            return []
        return _integer_inputs(self.model)

    def folder(self, listed: str) -> Path | None:
        """Where a table is on this machine, which may see the repository elsewhere than the server does."""
        places = [local_folder(self.version, listed)] if self.version else places_of(listed, self.path.parent)
        return next((place for place in places if os.path.isdir(place)), None)  # noqa: PTH112 (never raises)


@dataclass
class PsUses:
    usable: list[PsUse] = field(default_factory=list)
    faults: list[tuple[str | None, str]] = field(default_factory=list)
    """What keeps the file or an entry from being read, and the model that it stops."""
    document: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def first_with_hps(self) -> PsUse | None:
        """For a fault that stops NVIDIA's HPS as a whole."""
        return next((lookup for lookup in self.usable if lookup.uses_hps), None)


def read_lookups(path: Path, models: dict[str, ExaminedModel]) -> PsUses:
    converted = {v.ps_name: (model, v) for model in models.values() for v in model.converted if _reads_ps(v)}
    found = PsUses()
    if not path.exists():
        found.faults = [(model.name, f"{path} is missing.") for model, _ in converted.values()]
        return found
    try:
        found.document = document = read_ps_file(path)
    except InputError as error:
        return PsUses(faults=[(None, str(error))])
    names = [str(entry.get("model")) for entry in document["models"]]
    for name, (model, own) in converted.items():
        # An engine under another name is left to ps-other-tables.
        if (count := names.count(name)) != 1 and not (own.target.has_engine and entry_name(own) != name):
            found.faults.append((model.name, f"{path} has {count or 'no'} entries for {name!r}; it needs one."))
    others = [name for name in names if not _is_of_a_conversion(name, models)]
    for name, raw in zip(names, document["models"], strict=True):
        model_or_none, version = converted.get(name) or (_reader(name, others, models), None)
        if version or (name in others and not _is_legacy(raw, model_or_none)):
            try:
                found.usable.append(_lookup(path, document, raw, model_or_none, version))
            except InputError as error:
                found.faults.append((model_or_none.name if model_or_none else name, str(error)))
    return found


def _reads_ps(version: Version) -> bool:
    try:
        return version.needs_ps_entry and (not stands_alone(version) or has_own_entry(version))
    except InputError:
        return True


def _lookup(
    path: Path, document: dict[str, Any], raw: dict[str, Any], model: ExaminedModel | None, version: Version | None
) -> PsUse:
    where = f"{path}, model {raw.get('model')!r}"
    entry = parse(Entry, raw, where)
    int64_keys = str(document.get("supportlonglong")).lower()
    if int64_keys not in ("true", "false"):
        raise InputError(f"{path} needs supportlonglong, as true or false.")
    in_engine = model is not None and model.backend == "tensorrt"
    if in_engine:
        _check_strictly(path, document, raw, where)
    if version:
        uses_hps = in_engine and version.target.writes_for_hps
    else:
        uses_hps = not (in_engine and (path.parent / PLUGIN_FILE).is_file())
    return PsUse(path, entry, int64_keys == "true", model, version, uses_hps)


def _check_strictly(path: Path, document: dict[str, Any], raw: dict[str, Any], where: str) -> None:
    """The plugins take less than the old backends did."""
    try:
        json.loads(read_text(path))
        Entry.model_validate({key: _tupled(value) for key, value in raw.items()}, strict=True)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise InputError(f"{where}: an HPS_TRT plugin takes no quoted or fractional value for {key}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not strict JSON, which an HPS_TRT plugin needs: {error}.") from None
    if not isinstance(document["supportlonglong"], bool):
        raise InputError(f"{path}: an HPS_TRT plugin takes no quotes around the value of supportlonglong.")
    if document.get("fuse_embedding_table") and raw.get("fuse_embedding_table", True):
        raise InputError(f"{path} sets fuse_embedding_table, which an HPS_TRT plugin doesn't allow.")


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _is_of_a_conversion(name: str, models: dict[str, ExaminedModel]) -> bool:
    """Versions that aren't being served have entries too."""
    stem, number = parse_ps_name(name)
    return number is not None and stem in models and (bool(models[stem].written) or not models[stem].served)


def _is_legacy(raw: dict[str, Any], model: ExaminedModel | None) -> bool:
    """The old backend took table sizes from the graph, so its entries worked with wrong ones."""
    return model.backend == "hugectr" or model.takes_legacy_inputs if model else "network_file" in raw


def _reader(name: str, names: list[str], models: dict[str, ExaminedModel]) -> ExaminedModel | None:
    """An engine names its entry inside itself, so one with another name is matched only if there is no choice."""
    if name in models:
        return models[name]
    engines = [m for m in models.values() if m.backend == "tensorrt" and not m.written and _integer_inputs(m)]
    return engines[0] if len(engines) == len(names) == 1 else None


def _integer_inputs(model: ExaminedModel) -> list[Any]:
    return [tensor for tensor in model.config.input if tensor.data_type in (pb.TYPE_INT32, pb.TYPE_INT64)]

"""A checkpoint as a SourceModel."""

import json
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from migrate.common.arrays import Tensors, take_rows
from migrate.common.checksums import checksum
from migrate.errors import InputError
from migrate.graph.network import LookupBuilder
from migrate.options import Options
from migrate.repository.interface import Extents
from migrate.repository.manifest import RequestGuard, SlotRecord, SourceRecord
from migrate.repository.versions import GRAPH_FILE, ONNX_FILE, Version
from migrate.sources.base import Reference, Source
from migrate.sources.hugectr.checkpoint import Checkpoint, load_checkpoint
from migrate.sources.hugectr.export import export_onnx
from migrate.sources.hugectr.misreadings import misreading
from migrate.sources.hugectr.model import TrainedModel, interface
from migrate.sources.hugectr.preflight import preflight
from migrate.sources.hugectr.reference import ReferenceRunner
from migrate.sources.hugectr.sample_requests import sample_requests
from migrate.sources.hugectr.successor import load_successor, successor_options


class HugeCtrModel:
    def __init__(self, checkpoint: Checkpoint, options: Options) -> None:
        self._checkpoint, self._model = checkpoint, checkpoint.model
        self.name, self.options = checkpoint.default_name, options
        self.inputs, self.outputs = interface(self._model, options)
        self.tables, self.mixes_samples = self._model.tables, self._model.mixes_samples
        self.slots = _slot_records(self._model, options)
        self.weight_bytes = sum(weight.nbytes for _, weights in self._model.steps for weight in weights)
        self.extents: Extents = {}
        self.guard: RequestGuard | None = None
        self._runner = ReferenceRunner(self._model, options)
        self.reference: Reference = self._runner

    @classmethod
    def load(cls, source: Source, options: Options) -> "HugeCtrModel":
        return cls(load_checkpoint(source, options), options)

    @classmethod
    def successor(cls, last: Version, source: Source) -> tuple["HugeCtrModel", list[str]]:
        options = successor_options(last, source)
        checkpoint, notes = load_successor(last, source, options)
        return cls(checkpoint, options), notes

    @classmethod
    def reload(cls, version: Version, allow_dynamic_dump: bool) -> "HugeCtrModel | None":
        if fault := misreading(version, allow_dynamic_dump=allow_dynamic_dump):
            raise InputError(fault)
        record = version.manifest.source
        if not all(Path(path).exists() for path in (record.folder, record.dense, *record.sparse, record.ntp) if path):
            return None
        own = {"source": record.folder, "graph": version.folder / GRAPH_FILE}
        source = Source.of(record.model_dump(exclude={"iteration", "train_script"}) | own)
        if any(digest != record.checksums[role] for role, digest in _checksums(source).items()):
            return None
        checkpoint = load_checkpoint(source, options := version.manifest.options)
        # The first release converted such a dump, and the model agrees with it on the few keys that it has.
        if checkpoint.dynamic_dumps and not (allow_dynamic_dump or options.allow_dynamic_dump):
            raise InputError(checkpoint.dynamic_dumps[0])
        return cls(checkpoint, options)

    def preflight(self, *, with_advice: bool = True) -> list[str]:
        return preflight(self._checkpoint, self.options, with_advice=with_advice)

    def write(self, folder: Path, lookups: LookupBuilder) -> None:
        (folder / ONNX_FILE).write_bytes(export_onnx(self._model, self.options, lookups).SerializeToString())
        (folder / GRAPH_FILE).write_text(json.dumps(self._checkpoint.document, indent=2) + "\n")

    def sample_requests(self, spans: Sequence[tuple[int, int]]) -> list[Tensors]:
        rows = sample_requests(self._model, self.options, max(stop for _, stop in spans))
        self._runner.find_keys(rows)
        return [take_rows(rows, start, stop) for start, stop in spans]

    def warmup_requests(self) -> list[Tensors]:
        sizes = sorted({1, self.options.max_batch_size})
        return [{spec.name: np.zeros((rows, spec.width), spec.dtype) for spec in self.inputs} for rows in sizes]

    def record(self) -> SourceRecord:
        source = self._checkpoint.source
        return SourceRecord(
            folder=str(source.folder),
            iteration=source.iteration,
            graph=str(source.graph) if source.graph else None,
            graph_given=self._checkpoint.graph_given,
            train_script=str(source.train_script) if source.train_script else None,
            dense=str(source.dense),
            sparse=tuple(map(str, source.sparse or ())),
            ntp=str(source.ntp) if source.ntp else None,
            checksums=_checksums(source),
        )


def _checksums(source: Source) -> dict[str, str]:
    files = {"dense": source.dense, "ntp": source.ntp, "train_script": source.train_script}
    return {role: checksum(path) for role, path in files.items() if path}


def _slot_records(model: TrainedModel, options: Options) -> tuple[SlotRecord, ...]:
    offsets = model.inputs.slot_offsets(options.slot_sizes)
    tables: dict[tuple[str, int], list[int]] = {}
    trained = {}
    for lookup in model.lookups:
        for slot, span in model.tables[lookup.table].keys.slots.items():
            trained[lookup.input.name, slot] = (span.lowest, span.highest)
        for slot in lookup.slots:
            tables.setdefault((lookup.input.name, slot), []).append(lookup.table)
    return tuple(
        SlotRecord(
            input=sparse.name,
            start=end - width,
            width=width,
            offset=offsets[sparse.name][slot],
            tables=tuple(tables.get((sparse.name, slot), ())),
            trained_keys=trained.get((sparse.name, slot)),
        )
        for sparse in model.inputs.sparse
        for slot, (width, end) in enumerate(zip(sparse.nnz_per_slot, accumulate(sparse.nnz_per_slot), strict=True))
    )

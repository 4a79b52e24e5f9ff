"""The model that keeps the old name and protocol, in front of the converted one."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.json_files import read_json
from migrate.common.schema import Schema, parse
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.followers import ADAPTER_FILE, adapter_folder, slot_offsets
from migrate.repository.versions import Version
from migrate.sources.hugectr.checkpoint import Checkpoint
from migrate.sources.hugectr.embedding_layers import COLLECTION
from migrate.sources.old_repository.contents import OldModel
from migrate.sources.old_repository.old_config import key_dtype
from migrate.sources.old_repository.standalone.old_protocol import Layout, TableInput
from migrate.sources.old_repository.standalone_files import write_standalone_model
from migrate.tables.survey import holds_key
from migrate.triton.config import CONFIG_FILE, ModelConfig, write_config

_MOST_INSTANCES = 4


class _AdapterFile(Schema):
    """adapter.json."""

    model: str
    follower: int
    """The highest version, which Triton gives to clients who name none. It calls whichever version is being served,
    so `update` and `rollback` need not reload it. Every other version calls its namesake."""
    key_dtype: str
    output: str
    layout: Layout


@dataclass(frozen=True)
class Adapter:
    name: str
    key_dtype: str
    output: str
    layout: Layout


def read_adapter(version: Version, repository: Path | None = None) -> Adapter | None:
    """The adapter in front of this converted model. A staged version needs the repository that it is for."""
    if (folder := adapter_folder(version, repository)) is None:
        return None
    settings = parse(_AdapterFile, read_json(folder / ADAPTER_FILE), str(folder / ADAPTER_FILE))
    return Adapter(
        folder.name, settings.key_dtype, settings.output, settings.layout.with_offsets(slot_offsets(version))
    )


def layout_of(model: OldModel, checkpoint: Checkpoint, options: Options) -> Layout:
    """Refuses a model that old clients can't call."""
    graph, network = checkpoint.graph, checkpoint.model
    if any(layer.type == COLLECTION for layer in graph.embedding_layers):
        raise InputError(
            f"{graph.origin} has an EmbeddingCollection, which the hugectr backend's protocol can't address. "
            "Convert the version's folder as a checkpoint."
        )
    read = [layer.embeddings[0].lookups[0].input for layer in graph.embedding_layers]
    if not read or sorted(each.name for each in read) != sorted(each.name for each in graph.inputs.sparse):
        raise InputError(
            f"The hugectr backend needed one table for each sparse input, and the tables of {graph.origin} read "
            f"{listing(each.name for each in read) or 'nothing'}. Convert the version's folder as a checkpoint."
        )
    for stored in network.tables if key_dtype(model.config) == "uint32" else ():
        if not 0 <= stored.keys.lowest <= stored.keys.highest < 2**32:
            raise InputError(
                f"{stored.table.path} has keys from {stored.keys.lowest:,} to {stored.keys.highest:,}, but CATCOLUMN "
                f"is UINT32 in {model.folder / CONFIG_FILE}. The old backend cut such keys short, mixing them up. "
                "Make it TYPE_INT64, and send whole keys."
            )
    offsets = graph.inputs.slot_offsets(options.slot_sizes)
    return Layout(
        dense_name=graph.inputs.dense_name,
        dense_width=graph.inputs.dense_width,
        dense_log1p=options.dense_log1p,
        tables=[TableInput(each.name, list(each.nnz_per_slot), list(offsets[each.name])) for each in read],
        key_dtype=options.target.key_dtype,
        padding_key=options.padding_key,
        unknown_key=_unknown_key(checkpoint, options),
        outputs=list(network.outputs),
        max_batch_size=options.max_batch_size,
        mixes_samples=network.mixes_samples,
    )


def write_adapter(stage: Path, model: OldModel, layout: Layout, options: Options) -> None:
    folder = stage / model.name
    follower = 10 ** max(6, len(str(max(model.versions))) + 1) - 1
    if follower >= 2**63:
        raise InputError(f"{model.versions[max(model.versions)]} has too high a number. Give it 17 digits at most.")
    versions = [*model.served, follower]
    for number in versions:
        write_adapter_code(folder / str(number))
    settings = {
        "model": model.direct_name,
        "follower": follower,
        "key_dtype": key_dtype(model.config),
        "output": model.config.output[0].name,
        "layout": asdict(layout),
    }
    (folder / ADAPTER_FILE).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    write_config(folder / CONFIG_FILE, _adapter_config(model, versions, options))


def write_adapter_code(version: Path) -> None:
    write_standalone_model(version, "adapter_model.py", "direct_model.py", "load_order.py")


def _unknown_key(checkpoint: Checkpoint, options: Options) -> int:
    """Merlin's tables hold no negative key. For the others, it is far from where ids and hashes gather."""
    return next(
        key
        for key in count(-2 if options.target.writes_for_hps else -(2**62) - 12345, -1)
        if key != options.padding_key
        and not any(holds_key(stored.table, stored.keys, key) for stored in checkpoint.model.tables)
    )


def _adapter_config(model: OldModel, versions: Sequence[int], options: Options) -> ModelConfig:
    old, config = model.config, pb.ModelConfig(name=model.name, backend="python")
    config.version_policy.specific.versions.extend(versions)
    # Old clients send [1, length], so Triton's batch is of requests. Without that dimension it can't gather them,
    # and the calls of several instances meet in the converted model's queue instead.
    batching = old.max_batch_size > 0
    if batching:
        config.max_batch_size = max(old.max_batch_size, options.max_batch_size)
        config.dynamic_batching.SetInParent()
    for tensor in old.input:
        config.input.add(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, allow_ragged_batch=batching)
    config.output.add(name=old.output[0].name, data_type=pb.TYPE_FP32, dims=old.output[0].dims)
    targets = options.instances * (len(options.gpus) if options.target.has_engine else 1)
    instances = min(targets, _MOST_INSTANCES) if batching else _MOST_INSTANCES
    config.instance_group.add(count=instances, kind=pb.ModelInstanceGroup.KIND_CPU)
    return config

"""The config.pbtxt of a model for the `hugectr` backend."""

from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from migrate.common.schema import Integer, Real, Schema, parse
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.sources.old_repository.old_ps import Share
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.triton.config import ModelConfig

KEY_TYPES = {pb.TYPE_INT64: "int64", pb.TYPE_UINT32: "uint32"}
_INPUT_TYPES = {"DES": [pb.TYPE_FP32], "CATCOLUMN": list(KEY_TYPES), "ROWINDEX": [pb.TYPE_INT32]}


class OldParameters(Schema):
    """Where both have a setting, these won over ps.json. Unknown keys are kept, to be reported."""

    model_config = Schema.model_config | {"extra": "allow"}

    config: str | None = None
    dense_file: str | None = None
    sparse_files: str | None = None
    gpucache: bool | None = None
    gpucacheper: Share | None = None
    hit_rate_threshold: Real | None = None
    mixed_precision: bool | None = None
    slots: Integer | None = None
    des_feature_num: Integer | None = None
    cat_feature_num: Integer | None = None
    embedding_vector_size: Integer | None = None
    max_nnz: Integer | None = None
    label_dim: Integer | None = None
    embeddingkey_long_type: bool | None = None


def is_old(config: ModelConfig) -> bool:
    """People rename the backend to "hps" by hand, which can't work: that one takes other inputs."""
    renamed = config.backend == "hps" and any(tensor.name in INPUTS for tensor in config.input)
    return bool(config.backend == "hugectr" or renamed)


def why_not_old(config: ModelConfig) -> str:
    if config.backend == "hps":
        return "is for the `hps` backend, which only looks up embeddings and has no network to convert"
    if config.platform == "ensemble":
        return "is an ensemble; name the repository that holds its members"
    backend = config.backend or config.platform
    return f"is for the {backend} backend" if backend else "names no backend"


def old_parameters(config: ModelConfig, path: Path) -> OldParameters:
    """Also refuses tensors that the old backend would have refused."""
    types = {tensor.name: tensor.data_type for tensor in config.input}
    if sorted(tensor.name for tensor in config.input) != sorted(INPUTS):
        raise InputError(f"{path} should have the inputs {listing(INPUTS)}. It has: {listing(types) or 'none'}.")
    for name, allowed in _INPUT_TYPES.items():
        if types[name] not in allowed:
            expected = " or ".join(map(pb.DataType.Name, allowed))
            raise InputError(f"{path}: {name} should be {expected}, not {pb.DataType.Name(types[name])}.")
    if [tensor.data_type for tensor in config.output] != [pb.TYPE_FP32]:
        raise InputError(f"{path} should have one output, of TYPE_FP32, as the hugectr backend required.")
    if config.max_batch_size < 0:
        raise InputError(f"{path}: max_batch_size should be 0 or more, not {config.max_batch_size}.")
    values = {key: text for key, value in config.parameters.items() if (text := value.string_value.strip())}
    return parse(OldParameters, values, f"{path}, parameters")


def key_dtype(config: ModelConfig) -> str:
    return next(KEY_TYPES[tensor.data_type] for tensor in config.input if tensor.name == "CATCOLUMN")

"""The choices that shape a converted model. A manifest records them, so that `update` can repeat them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from migrate.common.addresses import redis_option
from migrate.common.row_formats import ROW_FORMATS, RowFormat, Rows
from migrate.common.schema import Index, Integer, OneOrMany, Real, Size, StrictSchema, parse
from migrate.common.text import parse_size
from migrate.errors import InputError
from migrate.targets import Target, choose_target

Backend = Literal["tensorrt", "cpu", "onnxruntime"]
LookupMode = Literal["hps", "embedded"]
Plugin = Literal["bundled", "merlin"]
Precision = Literal["fp32", "tf32", "fp16"]
TableMode = Literal["copy", "reference"]
WorkflowHash = Literal["cudf", "cudf-signed", "cudf-unsigned"]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")


class Options(StrictSchema):
    backend: Backend = "tensorrt"
    lookup: LookupMode = "hps"
    plugin: Plugin = "bundled"
    precision: Precision = "fp32"
    max_batch_size: Size = 1024
    slot_sizes: OneOrMany[Index] | None = None
    dense_log1p: bool = False
    key_bits: Literal[32, 64] | None = None
    nnz_per_slot: OneOrMany[Size] | None = None
    allow_dynamic_dump: bool = False
    padding_key: Annotated[Integer, Field(ge=-(2**63), lt=2**63)] = -1
    gpus: Annotated[OneOrMany[Annotated[Index, Field(lt=1024)]], Field(min_length=1)] = (0,)
    instances: Annotated[Size, Field(le=1024)] = 1
    gpu_cache: Annotated[Real, Field(ge=0, le=1)] = 1.0
    gpu_memory: Annotated[Integer, Field(ge=0, lt=2**63)] | None = None
    """The bytes that the tables may take on each GPU. It stands in for `gpu_cache`."""
    tables: TableMode = "copy"
    rows: Rows = "fp32"
    cuda_graphs: bool = False
    redis: OneOrMany[str] | None = None
    """Each HOST:PORT, after TLS_SCHEME where the cluster uses TLS."""

    @property
    def target(self) -> Target:
        return choose_target(self.backend, self.lookup, self.plugin)

    @property
    def reads_own_files(self) -> bool:
        """The CPU backend reads a model's tables from its folder, wherever that has been put."""
        return not (self.target.has_engine or self.redis)

    @property
    def row_format(self) -> RowFormat:
        return ROW_FORMATS[self.rows]

    @model_validator(mode="before")
    @classmethod
    def _plain_addresses(cls, values: Any) -> Any:
        """Not a field's validator, whose complaint would quote the value, and with it any password."""
        if isinstance(values, dict) and values.get("redis") is not None:
            return values | {"redis": redis_option(values["redis"])}
        return values

    @field_validator("gpu_memory", mode="before")
    @classmethod
    def _in_bytes(cls, given: Any) -> Any:
        return parse_size(given, "--gpu-memory") if isinstance(given, str) else given

    @field_validator("gpus")
    @classmethod
    def _each_gpu_once(cls, gpus: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(gpus)) < len(gpus):
            raise ValueError("should name each GPU once")
        return gpus

    @model_validator(mode="after")
    def _fit_together(self) -> "Options":
        if self.backend == "onnxruntime" and self.lookup != "embedded":
            raise ValueError("--backend onnxruntime has no plugin to look keys up with; add --lookup embedded")
        if self.lookup == "embedded":
            clashes = {
                "--plugin merlin": self.plugin == "merlin",
                "--tables reference": self.tables == "reference",
                "--gpu-cache": self.gpu_cache != 1,
                "--gpu-memory": self.gpu_memory is not None,
                "--redis": self.redis is not None,
            }
            for option, given in clashes.items():
                if given:
                    raise ValueError(f"--lookup embedded keeps whole tables inside the model, so {option} can't apply")
        if self.cuda_graphs and not self.target.has_engine:
            raise ValueError(f"{self.target.flag} uses no GPU, so --cuda-graphs can't apply")
        if self.cuda_graphs and (self.redis or self.plugin == "merlin"):
            where = "in Redis" if self.redis else "by Merlin's plugin"
            raise ValueError(f"a lookup {where} waits for the host, which --cuda-graphs can't capture")
        if self.gpu_memory is not None and self.gpu_cache != 1:
            raise ValueError("--gpu-memory and --gpu-cache both say how much goes on the GPU; give one of them")
        if self.row_format.rounds and self.plugin == "merlin":
            raise ValueError(f"Merlin's plugin reads only float32 rows, so --rows {self.rows} needs --plugin bundled")
        if self.row_format.rounds and self.tables == "reference":
            raise ValueError(f"--rows {self.rows} writes new tables, so --tables reference can't apply")
        if self.plugin == "merlin" and any("[" in address for address in self.redis or ()):
            raise ValueError("Merlin's plugin can't read an IPv6 address in --redis; give a host name")
        limit = 2 ** (31 if self.target.key_dtype == "int32" else 63)
        if not -limit <= self.padding_key < limit:
            raise ValueError(f"--padding-key {self.padding_key} doesn't fit the INT32 keys of --plugin merlin")
        if sum(self.slot_sizes or ()) >= limit:
            raise ValueError(f"--slot-sizes add up to more than {self.target.key_dtype.upper()} keys can hold")
        return self


def given_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a public function's arguments that are options, and were given."""
    return {name: value for name, value in arguments.items() if name in Options.model_fields and value is not None}


def make_options(**values: Any) -> Options:
    """Validate options, naming a bad one as the command line does."""
    plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in values.items()}
    return parse(Options, plain, "Bad options", lambda field: "--" + field.split("[")[0].replace("_", "-"))


def with_gpu_memory(options: Options, gpu_memory: int | str | None) -> Options:
    """A new budget replaces the old one, or the old share."""
    if gpu_memory is None:
        return options
    return make_options(**options.model_dump() | {"gpu_memory": gpu_memory, "gpu_cache": 1.0})


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} can't name a model: HPS takes only letters, digits, _ and -, up to 100 of them, and the "
            "first can't be -. Choose another with --name."
        )
    return name


def usable_name(text: str) -> str:
    """What is left of `text` as a model name. May be empty."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:100]

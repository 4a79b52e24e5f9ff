"""EmbeddingCollections, which HugeCTR leaves out of its graph file."""

import os
from typing import Any

from .arguments import (
    Parameter,
    Record,
    Signature,
    instance_of,
    integer,
    is_sequence,
    list_of,
    one_or_list_of,
    required,
    text,
    unused_parameters,
)
from .inputs import Entry
from .releases import evidence, span
from .report import report
from .unknown import Unfinished


def refuse_planner(*_args: Any, **_kwargs: Any) -> None:
    report.stop(
        "this is the EmbeddingPlanner interface of HugeCTR v3.7 to v4.1.1. Those releases had no way "
        "to save a collection's tables, so the model can't be converted"
    )


class EmbeddingTableConfig(Record):
    signature = Signature(
        "EmbeddingTableConfig",
        required("name", text),
        required("max_vocabulary_size", integer),
        required("ev_size", integer),
        *unused_parameters("opt_params_or_empty init_param_or_empty"),
    )

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        if "table_id" in kwargs or (args and isinstance(args[0], int)):
            refuse_planner()
        super().__init__(*args, **kwargs)


def _shard_factors(strategy: Any) -> list[tuple[str, int]]:
    _placement, tables = strategy
    return [(text(t[0]), integer(t[1])) if is_sequence(t) else (text(t), 1) for t in tables]


_CONSTRUCTOR = Signature(
    "EmbeddingCollectionConfig",
    *unused_parameters("use_exclusive_keys comm_strategy", "23.04"),
)
_OLD_CONSTRUCTOR = Signature(
    "EmbeddingCollectionConfig",
    Parameter("output_layout", text, "feature_major"),
    Parameter("indices_only"),
)
_LOOKUP = Signature(
    "embedding_lookup",
    required("table_config", one_or_list_of(instance_of(EmbeddingTableConfig))),
    required("bottom_name", one_or_list_of(text)),
    required("top_name", text),
    required("combiner", one_or_list_of(text)),
)
_SHARD = Signature(
    "shard",
    required("shard_matrix"),
    required("shard_strategy", list_of(_shard_factors)),
    Parameter("compression_strategy", since="23.12"),
)


class EmbeddingCollectionConfig(Unfinished):
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._tables: dict[str, EmbeddingTableConfig] = {}
        self._lookups: list[Entry] = []
        self._joined_top: str | None = None
        self._shard_factors: list[tuple[str, int]] = []
        self._batch_major = False
        evidence.narrow(span("4.2"))
        if kwargs.keys() & _OLD_CONSTRUCTOR.parameters.keys() or (args and isinstance(args[0], str)):
            evidence.narrow(span("4.3.1", "23.02"))
            self._batch_major = _OLD_CONSTRUCTOR.bind(args, kwargs)["output_layout"] == "batch_major"
        else:
            _CONSTRUCTOR.bind(args, kwargs)

    def embedding_lookup(self, /, *args: Any, **kwargs: Any) -> None:
        tables, bottoms, top, combiners = _LOOKUP.bind(args, kwargs).values()
        lists = [value for value in (tables, bottoms, combiners) if isinstance(value, list)]
        if not lists:
            self._add_lookup(tables, bottoms, top, combiners)
            return
        if len(lists) != 3 or len({len(value) for value in lists}) != 1:
            raise RuntimeError("table_config, bottom_name and combiner must be lists of one length, or no lists")
        if self._lookups:
            raise RuntimeError("the list form of embedding_lookup must be a collection's first lookup")
        evidence.narrow(span("23.04"))
        self._joined_top = top
        for table, bottom, combiner in zip(tables, bottoms, combiners, strict=True):
            self._add_lookup(table, bottom, top, combiner)

    def shard(self, /, *args: Any, **kwargs: Any) -> None:
        groups = _SHARD.bind(args, kwargs)["shard_strategy"]
        self._shard_factors = [table for group in groups for table in group]

    def _add_lookup(self, table: EmbeddingTableConfig, bottom: str, top: str, combiner: str) -> None:
        if combiner not in ("sum", "average", "concat"):
            raise RuntimeError(f"expected combiner 'sum', 'average' or 'concat', not {combiner!r}")
        first = self._tables.setdefault(table.name, table)
        if first.ev_size != table.ev_size:
            report.stop(f"two tables are named {table.name!r}, of ev_size {first.ev_size} and {table.ev_size}")
        self._lookups.append({"bottom": bottom, "table": table.name, "combiner": combiner, "top": top})

    def entry(self) -> Entry:
        if not self._lookups:
            raise RuntimeError("the EmbeddingCollectionConfig has no lookups")
        top = self._top()
        shards = self._column_shards()
        if shards and top is None:
            report.stop(
                f"table {next(iter(shards))!r} is sharded by column, and its collection has one output per "
                "lookup. HugeCTR doesn't name the shards' outputs, so what the next layer read is undefined"
            )
        tables = [
            {"name": name, "embedding_vec_size": table.ev_size, "max_vocabulary_size": table.max_vocabulary_size}
            | ({"column_shards": shards[name]} if name in shards else {})
            for name, table in self._tables.items()
        ]
        entry: Entry = {"type": "EmbeddingCollection", "tables": tables}
        if top is None:
            return entry | {"lookups": [dict(lookup) for lookup in self._lookups]}
        lookups = [{key: lookup[key] for key in ("bottom", "table", "combiner")} for lookup in self._lookups]
        return entry | {"lookups": lookups, "top": top}

    def _top(self) -> str | None:
        if not self._batch_major:
            return self._joined_top
        if os.environ.get("HUGECTR_EBC_3D_BATCH_MAJOR_OUTPUT") == "1":
            report.stop(
                "a graph can't express HUGECTR_EBC_3D_BATCH_MAJOR_OUTPUT. Unset it, and add a Reshape "
                "after the collection in a copy of the script"
            )
        return ",".join(lookup["top"] for lookup in self._lookups)

    def _column_shards(self) -> dict[str, int]:
        shards = {name: factor for name, factor in self._shard_factors if factor != 1}
        named = [name for name, _ in self._shard_factors]
        if shards and sorted(named) != sorted(self._tables):
            report.stop(
                f"with column sharding, shard_strategy must name each of the tables {list(self._tables)} "
                f"once, and it names {named}"
            )
        for name, factor in shards.items():
            if factor < 1 or self._tables[name].ev_size % factor:
                width = self._tables[name].ev_size
                raise RuntimeError(f"table {name!r} of ev_size {width} can't have {factor} column shards")
        return shards

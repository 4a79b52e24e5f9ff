"""hugectr.Model: it collects layers, notes what the script saves, and trains nothing."""

import contextlib
import itertools
import json
import sys
from pathlib import Path
from typing import Any, ClassVar

from . import overlay
from .arguments import (
    Parameter,
    Signature,
    instance_of,
    integer,
    list_of,
    required,
    text,
    unused_parameters,
)
from .collection import EmbeddingCollectionConfig
from .dense import DenseLayer, GroupDenseLayer
from .inert import Inert
from .inputs import DataReaderSparseParam, Entry, Input, SparseEmbedding
from .network import RecordedNetwork, as_list
from .releases import evidence, span
from .report import report
from .saves import Saves
from .settings import DataReaderParams, EmbeddingTrainingCacheParams, OptParamsPy, Solver
from .unknown import Unfinished, check_decided, undecided

# A hand-written loop may wait for a metric, or for ever.
MAX_STEPS = 1_000_000
# The best values, so that a loop which trains up to a target ends.
_METRICS = {"AUC": 1.0, "HitRate": 1.0, "NDCG": 1.0, "AverageLoss": 0.0, "SMAPE": 0.0}

_CONSTRUCTOR = Signature(
    "Model",
    required("solver", instance_of(Solver)),
    required("reader_params", instance_of(DataReaderParams)),
    required("opt_params", instance_of(OptParamsPy)),
    Parameter("mos_params", until="3.2.1"),
    Parameter("etc_params", since="3.3", until="23.09"),
)
_FIT = Signature(
    "fit",
    Parameter("num_epochs"),
    Parameter("max_iter", integer, 2000),
    *unused_parameters("display eval_interval"),
    Parameter("snapshot", integer, 10000),
    Parameter("snapshot_prefix", text, ""),
    Parameter("data_source_params", since="3.4", until="3.4.1"),
)
_WITHOUT_EFFECT = frozenset(
    """check_out_tensor dump_incremental_model_2kafka embedding_load export_predictions freeze_dense
    freeze_embedding get_data_reader_eval get_data_reader_train get_embedding_training_cache
    get_model_oversubscriber load_dense_optimizer_states load_dense_weights load_sparse_optimizer_states
    load_sparse_weights reset_learning_rate_scheduler set_learning_rate set_source start_data_reading
    unfreeze_dense unfreeze_embedding""".split()  # noqa: SIM905
)


class TrainingCallback:
    """Scripts subclass this."""


class LearningRateScheduler:
    def __init__(self, rate: float) -> None:
        self._rate = rate

    def get_next(self) -> float:
        return self._rate


class Model(Unfinished):
    created: ClassVar[list["Model"]] = []

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        values = _CONSTRUCTOR.bind(args, kwargs)
        self._solver: Solver = values["solver"]
        self._reader: DataReaderParams = values["reader_params"]
        self._optimizer: OptParamsPy = values["opt_params"]
        self._network = RecordedNetwork(self._solver.batchsize)
        self._compiled: list[Entry] | None = None
        self._steps = 0
        # Each pass over the data is one batch long.
        self._batches = {name: itertools.cycle((True, False)) for name in ("train", "eval")}
        cache = values["etc_params"] or values["mos_params"]
        self._cache_tables = cache.sparse_models if isinstance(cache, EmbeddingTrainingCacheParams) else []
        self._saves = Saves()
        self._saves.holds(next(iter(sys.argv), None), "the script itself")
        for source in (*as_list(self._reader.source), self._reader.eval_source):
            self._saves.holds(source, "the training data")
        self._facts: dict[str, Any] = report.origin(report.place()) | {
            "name": self._solver.model_name,
            "problem": None,
            "mixed_precision": self._solver.use_mixed_precision,
            "nodes": len(self._solver.vvgpu),
            "fit_prefixes": [],
            "saved_prefixes": [],
            "dumps": [],
        }
        report.models.append(self._describe)
        self.created.append(self)

    def interrupt(self, problem: str) -> None:
        """A statement that uses this model was skipped. Unless the graph is final, it may now lack a part."""
        self._facts["problem"] = self._facts["problem"] or problem

    def __getattr__(self, name: str) -> Any:
        if name in _WITHOUT_EFFECT:
            return Inert(f"Model.{name}")
        raise AttributeError(f"hugectr.Model has no attribute {name!r} in any release")

    def add(self, /, *args: Any, **kwargs: Any) -> None:
        if len(parts := [*args, *kwargs.values()]) != 1:
            raise TypeError(f"Model.add() takes one argument, not {len(parts)}")
        network = self._network
        match part := parts[0]:
            case Input():
                network.add_data(part.entry())
            case SparseEmbedding():
                network.add_embedding(part.entry(self._optimizer, sum(map(len, self._solver.vvgpu))))
            case EmbeddingCollectionConfig():
                network.add_collection(part.entry())
            case DenseLayer():
                self._add_dense(part.entry(network.rank(next(iter(part.bottom_names), ""))))
            case GroupDenseLayer():
                for entry in part.entries():
                    self._add_dense(entry)
            case _:
                raise TypeError(f"Model.add() expected an input, an embedding or a layer, found {part!r:.80}")

    def construct_from_json(self, graph_config_file: str, include_dense_network: bool) -> None:
        data, *layers = json.loads(Path(graph_config_file).read_bytes())["layers"]
        sparse = [
            DataReaderSparseParam(s["top"], s["nnz_per_slot"], s["is_fixed_length"], s["slot_num"])
            for s in data["sparse"]
        ]
        label, dense = data["label"], data["dense"]
        self.add(Input(label["label_dim"], label["top"], dense["dense_dim"], dense["top"], sparse))
        for layer in layers:
            if "sparse_embedding_hparam" in layer:
                self._network.add_embedding({key: layer[key] for key in layer if key != "optimizer"})
            elif include_dense_network:
                self._add_dense(_as_loaded(layer))

    def compile(self, loss_names: Any = None, loss_weights: Any = None) -> None:
        if not self._network.data or not self._network.dense:
            raise RuntimeError("the model needs an Input and dense layers before compile()")
        self._finalize()

    def summary(self) -> None:
        if self._network.has_loss():
            self._finalize()

    def graph_to_json(self, graph_config_file: str) -> None:
        self._saves.holds(graph_config_file, "the saved graph")
        self.summary()
        if self._network.data:
            with contextlib.suppress(OSError):
                overlay.write(text(graph_config_file), json.dumps(self._network.as_saved(), indent=2))

    def fit(self, /, *args: Any, **kwargs: Any) -> None:
        values = _FIT.bind(args, kwargs)
        if self._compiled is None:
            raise RuntimeError("fit() was called before compile()")
        interval, prefix = values["snapshot"], values["snapshot_prefix"]
        self._note("fit_prefixes", prefix)
        if self._saves.fit(prefix, interval, values["max_iter"] if self._solver.repeat_dataset else None):
            self._note("saved_prefixes", prefix)
        self._run_callbacks(values["max_iter"] - 1)

    def save_params_to_files(self, prefix: str, iter: int = 0, data_source_params: Any = None) -> None:
        self._saves.snapshot(text(prefix))
        self._note("saved_prefixes", text(prefix))

    def embedding_dump(self, path: str, table_names: Any = ()) -> None:
        self._saves.dump(text(path))
        self._note("dumps", list_of(text)(table_names))

    def train(self, is_first_batch: bool = True) -> bool:
        self._saves.train()
        return self._step("train")

    def eval(self, is_first_batch: bool = True, eval_batch: int = -1) -> bool:
        return self._step("eval")

    def get_current_loss(self) -> float:
        return 0.0

    def get_eval_metrics(self) -> list[tuple[str, float]]:
        names = [metric.name for metric in self._solver.metrics_spec or ()] or ["AUC"]
        return [(name, _METRICS[name]) for name in names]

    def get_learning_rate_scheduler(self) -> LearningRateScheduler:
        return LearningRateScheduler(self._solver.lr)

    def get_incremental_model(self) -> list[Any]:
        return []

    def _add_dense(self, entry: Entry) -> None:
        if self._compiled is None:
            self._network.add_dense(entry)
        elif evidence.allows(span("3.2.1")):
            report.warn(
                f"the {entry['type']} layer is left out. HugeCTR never builds a layer that is added after "
                "compile(), summary() or graph_to_json()."
            )
        else:
            self._network.add_dense(entry)
            self._compiled, self.is_final = None, False

    def _finalize(self) -> None:
        if self._compiled is None:
            check_decided()
            if self._facts["problem"]:
                undecided(f"a statement that was skipped. {self._facts['problem']}")
            self._compiled, self.is_final = self._network.compiled_dense_layers(), True
            report.warnings += report.doubts
            report.write()

    def _step(self, kind: str) -> bool:
        self._steps += 1
        if self._steps > MAX_STEPS:
            report.stop(f"its training loop had not ended after {MAX_STEPS:,} steps")
        return self._solver.repeat_dataset or next(self._batches[kind])

    def _run_callbacks(self, iteration: int) -> None:
        """A callback may be where the script saves its tables."""
        events = {
            "on_training_start": (),
            "on_eval_start": (iteration,),
            "on_eval_end": (iteration, dict(self.get_eval_metrics())),
            "on_training_end": (iteration,),
        }
        for (event, args), callback in itertools.product(events.items(), self._solver.training_callbacks):
            # They expect real timings and files, and the rest of the script is still to be seen.
            with contextlib.suppress(Exception):
                getattr(callback, event)(*args)

    def _note(self, fact: str, value: Any) -> None:
        # A loop may save under a new prefix at every step, and two of them say as much as all.
        if value not in self._facts[fact] and (fact == "dumps" or len(self._facts[fact]) < 2):
            self._facts[fact].append(value)
            report.write()

    def _describe(self) -> dict[str, Any]:
        return self._facts | self._saves.facts() | {"graph": self._graph()}

    def _graph(self) -> Entry | None:
        network, solver = self._network, self._solver
        if self._compiled is None or network.data is None:
            return None
        data = network.data | {"format": self._reader.data_reader_type}
        if sizes := self._reader.slot_sizes_added():
            data["slot_size_array"] = sizes
        has_collection = any(entry["type"] == "EmbeddingCollection" for entry in network.embeddings)
        if (logarithms := self._reader.takes_logarithms(has_collection)) is not None:
            data["dense_log1p"] = logarithms

        settings: Entry = {"input_key_type": "I64" if solver.i64_input_key else "I32", "batchsize": solver.batchsize}
        settings |= {name: True for name in ("use_mixed_precision", "enable_tf32_compute") if getattr(solver, name)}
        prefixes = self._facts["saved_prefixes"] or self._facts["fit_prefixes"]
        if len(prefixes) == 1:
            settings["snapshot_prefix"] = prefixes[0]
        if self._cache_tables:
            settings["training_cache_tables"] = self._cache_tables
        name = {"model_name": solver.model_name} if solver.model_name else {}
        return name | {"solver": settings, "layers": [data, *network.embeddings, *self._compiled]}


def _as_loaded(layer: Entry) -> Entry:
    """A saved dense layer, as HugeCTR reads it back."""
    loaded = layer | {"bottom": as_list(layer["bottom"]), "top": as_list(layer["top"])}
    if layer["type"] == "MultiCross":
        # The file doesn't hold projection_dim, so what HugeCTR builds from it is a v1 layer.
        loaded["mc_param"] = {"projection_dim": 0} | layer["mc_param"]
    if "selected" in layer:
        loaded["leading_dim"] = 1
    return loaded

"""The solver, the optimizer and the data reader."""

from typing import Any

from .arguments import (
    Parameter,
    Record,
    Signature,
    boolean,
    instance_of,
    integer,
    is_sequence,
    list_of,
    member_of,
    real,
    required,
    text,
    unused_integer,
    unused_parameters,
)
from .releases import evidence, span
from .report import report
from .unknown import Unknown


class Solver(Record):
    signature = Signature(
        "CreateSolver",
        Parameter("model_name", text, "", since="3.3"),
        Parameter("seed", integer, 0),
        Parameter("lr_policy"),
        Parameter("lr", real, 0.001),
        Parameter("warmup_steps", default=1),
        Parameter("decay_start", default=0),
        Parameter("decay_steps", default=1),
        Parameter("decay_power", default=2.0),
        Parameter("end_lr", default=0.0),
        Parameter("max_eval_batches", default=100),
        Parameter("batchsize_eval", default=2048),
        Parameter("batchsize", integer, 2048),
        Parameter("vvgpu", list_of(list_of(integer)), [[0]]),
        Parameter("repeat_dataset", boolean, True),
        Parameter("use_mixed_precision", boolean, False),
        Parameter("enable_tf32_compute", default=False),
        Parameter("scaler", default=1.0),
        Parameter("metrics_spec"),
        Parameter("i64_input_key", boolean, False),
        Parameter("use_algorithm_search", default=True),
        Parameter("use_cuda_graph", default=True),
        Parameter("async_mlp_wgrad", since="3.3", until="23.02"),
        Parameter("gen_loss_summary", default=True, since="3.3"),
        *unused_parameters("overlap_lr overlap_init_wgrad overlap_ar_a2a", "3.3", "3.9"),
        Parameter("eval_overlap", since="3.7", until="3.9"),
        *unused_parameters("train_intra_iteration_overlap train_inter_iteration_overlap", "4.0"),
        *unused_parameters("eval_intra_iteration_overlap eval_inter_iteration_overlap", "4.0"),
        Parameter("device_layout"),
        *unused_parameters("use_holistic_cuda_graph use_overlapped_pipeline", until="3.9"),
        Parameter("use_embedding_collection", since="3.7"),
        *unused_parameters("all_reduce_algo grouped_all_reduce num_iterations_statistics"),
        Parameter("is_dlrm", until="3.7"),
        *unused_parameters("perf_logging drop_incomplete_batch", "3.8"),
        Parameter("kafka_brockers", since="3.3"),
        Parameter("data_source_params", since="3.5", until="4.0"),
        Parameter("training_callbacks", default=(), since="23.04"),
    )

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        # Builds between releases, such as those of MLPerf submissions, have tuning knobs of their own.
        for name in sorted(kwargs.keys() - self.signature.parameters.keys()):
            report.warn(f"no HugeCTR release has the CreateSolver argument {name!r}. It was ignored.")
            del kwargs[name]
        super().__init__(*args, **kwargs)


class OptParamsPy(Record):
    signature = Signature(
        "CreateOptimizer",
        Parameter("optimizer_type", member_of("Optimizer_t"), "Adam"),
        Parameter("update_type", member_of("Update_t"), "Global"),
        *unused_parameters("beta lambda1 lambda2", "23.04"),
        *unused_parameters("beta1 beta2 epsilon initial_accu_value momentum_factor atomic_update"),
    )

    def states_per_weight(self) -> int:
        if self.optimizer_type == "Adam":
            return 3 if self.update_type == "LazyGlobal" else 2
        return {"SGD": 0, "Ftrl": 2}.get(self.optimizer_type, 1)


class EmbeddingTrainingCacheParams(Record):
    signature = Signature(
        "CreateETC",
        required("ps_types"),
        Parameter("sparse_models", list_of(text), []),
        *unused_parameters("local_paths hmem_cache_configs"),
    )


_OVERSUBSCRIBER = Signature(
    "CreateMOS",
    required("train_from_scratch", boolean),
    Parameter("use_host_memory_ps"),
    Parameter("trained_sparse_models", list_of(text), []),
    Parameter("dest_sparse_models", list_of(text), []),
)


def create_oversubscriber(*args: Any, **kwargs: Any) -> EmbeddingTrainingCacheParams:
    """The training cache's name until v3.2.1, which is when it got the arguments that it kept."""
    if "ps_types" in kwargs or (args and is_sequence(args[0])):
        return EmbeddingTrainingCacheParams(*args, **kwargs)
    values = _OVERSUBSCRIBER.bind(args, kwargs)
    return EmbeddingTrainingCacheParams(
        [], values["dest_sparse_models" if values["train_from_scratch"] else "trained_sparse_models"]
    )


class DataGeneratorParams(Record):
    """No data is generated, but scripts read these values back for their reader and their Input."""

    signature = Signature(
        "DataGeneratorParams",
        *unused_parameters("format label_dim dense_dim num_slot i64_input_key source eval_source slot_size_array"),
        Parameter("nnz_array"),
        *unused_parameters("check_type dist_type power_law_type alpha num_files eval_num_files"),
        *unused_parameters("num_samples_per_file num_samples eval_num_samples float_label_dense num_threads"),
    )

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        if name in self.given:
            return value
        return Unknown(f"the default of DataGeneratorParams.{name}, which capture doesn't know. Pass that argument")


class AsyncParam(Record):
    signature = Signature(
        "AsyncParam",
        *unused_parameters("num_threads num_batches_per_thread"),
        Parameter("io_block_size", until="4.0"),
        Parameter("max_num_requests_per_thread", since="4.1"),
        *unused_parameters("io_depth io_alignment shuffle"),
        Parameter("aligned_type", member_of("Alignment_t"), "None"),
        Parameter("multi_hot_reader", boolean, since="4.3.1"),
        Parameter("is_dense_float", boolean, since="4.3.1"),
    )

    def takes_logarithms(self, has_collection: bool) -> bool | None:
        """None where it depends on the release: both flags default to false until 23.02, then to true."""
        answers = set()
        for default, releases in ((False, span(until="23.02")), (True, span("23.04"))):
            multi_hot = self.given.get("multi_hot_reader", default)
            # The one-hot reader feeds HybridSparseEmbedding, and the multi-hot one a collection.
            fits = "multi_hot_reader" in self.given or multi_hot == has_collection
            if fits and evidence.allows(releases):
                answers.add(not (multi_hot and self.given.get("is_dense_float", default)))
        return answers.pop() if len(answers) == 1 else None


class DataReaderParams(Record):
    signature = Signature(
        "DataReaderParams",
        required("data_reader_type", member_of("DataReaderType_t")),
        *unused_parameters("source keyset eval_source check_type cache_eval_data"),
        *unused_parameters("num_samples eval_num_samples"),
        Parameter("float_label_dense", boolean, False),
        Parameter("read_file_sequentially", since="3.8"),
        Parameter("num_workers", unused_integer),
        Parameter("slot_size_array", list_of(integer), []),
        Parameter("data_source_params", since="3.8"),
        Parameter("async_param", instance_of(AsyncParam)),
    )

    def takes_logarithms(self, has_collection: bool) -> bool | None:
        if self.data_reader_type == "Raw":
            return not self.float_label_dense
        if self.data_reader_type != "RawAsync":
            return False
        # Without async_param, every release picks the one-hot reader.
        return self.async_param.takes_logarithms(has_collection) if self.async_param else True

    def slot_sizes_added(self) -> list[int]:
        return list(self.slot_size_array) if self.data_reader_type == "Parquet" else []

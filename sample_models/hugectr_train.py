"""The sample DLRM as a HugeCTR training script, to try `hps-migrate capture` on. HugeCTR has never run it."""

from pathlib import Path

import hugectr  # type: ignore[import-not-found]

slot_sizes = [int(size) for size in (Path(__file__).parent / "dlrm/slot_sizes.txt").read_text().split(",")]

solver = hugectr.CreateSolver(batchsize=1024, vvgpu=[[0]], i64_input_key=True)
reader = hugectr.DataReaderParams(
    data_reader_type=hugectr.DataReaderType_t.Parquet,
    source=["train/_file_list.txt"],
    eval_source="heldout/_file_list.txt",
    check_type=hugectr.Check_t.Non,
    slot_size_array=slot_sizes,
)
model = hugectr.Model(solver, reader, hugectr.CreateOptimizer(optimizer_type=hugectr.Optimizer_t.Adam))
model.add(
    hugectr.Input(
        label_dim=1,
        label_name="label",
        dense_dim=13,
        dense_name="dense",
        data_reader_sparse_param_array=[hugectr.DataReaderSparseParam("keys", 1, True, 26)],
    )
)
model.add(
    hugectr.SparseEmbedding(
        embedding_type=hugectr.Embedding_t.LocalizedSlotSparseEmbeddingHash,
        workspace_size_per_gpu_in_mb=10,
        embedding_vec_size=16,
        combiner="sum",
        sparse_embedding_name="embedding",
        bottom_name="keys",
    )
)
Layer, relu, linear = hugectr.Layer_t, hugectr.Activation_t.Relu, hugectr.Activation_t.Non
model.add(hugectr.DenseLayer(Layer.MLP, ["dense"], ["bottom"], num_outputs=[64, 16], act_type=relu))
model.add(hugectr.DenseLayer(Layer.Interaction, ["bottom", "embedding"], ["interaction"]))
model.add(
    hugectr.DenseLayer(Layer.MLP, ["interaction"], ["top"], num_outputs=[64, 32, 1], activations=[relu, relu, linear])
)
model.add(hugectr.DenseLayer(Layer.BinaryCrossEntropyLoss, ["top", "label"], ["loss"]))
model.compile()
model.fit(max_iter=2001, snapshot=1000, snapshot_prefix="dlrm")

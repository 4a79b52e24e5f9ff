"""The enumerations of every release from v3.1 on."""

from enum import Enum
from typing import Any, cast

from .releases import span

_MEMBERS = {
    "Activation_t": "Relu Non",
    "Alignment_t": "Auto Non",
    "AllReduceAlgo": "OneShot NCCL",
    "Check_t": "Sum Non",
    "CommunicationStrategy": "Uniform Hierarchical",
    "CommunicationType": "IB_NVLink_Hier IB_NVLink NVLink_SingleNode",
    "CompressionStrategy": "Reduction Unique",
    "DataReaderSparse_t": "Distributed Localized",
    "DataReaderType_t": "Norm Raw Parquet RawAsync",
    "DataSourceType_t": "Local HDFS S3 Other",
    "Database_t": "Redis RocksDB Local Hierarchy",
    "DeviceLayout": "LocalFirst NodeFirst",
    "Distribution_t": "Uniform PowerLaw",
    "Embedding_t": """DistributedSlotSparseEmbeddingHash LocalizedSlotSparseEmbeddingHash
        LocalizedSlotSparseEmbeddingOneHot HybridSparseEmbedding""",
    "Error_t": """Success FileCannotOpen BrokenFile OutOfMemory OutOfBound WrongInput IllegalCall
        NotInitialized UnSupportedFormat InvalidEnv MpiError CublasError CudnnError CudaError
        CudaDriverError CudaRuntimeError NcclError DataCheckError UnspecificError EndOfFile""",
    "FcPosition_t": "Non Head Body Tail Isolated",
    "FileSystemType_t": "Local HDFS S3 GCS Other",
    "GroupLayer_t": "GroupFusedInnerProduct",
    "HybridEmbeddingType": "Distributed",
    "Initializer_t": "Default Uniform XavierNorm XavierUniform Zero",
    "Layer_t": """Add BatchNorm BinaryCrossEntropyLoss Cast Concat CrossEntropyLoss DotProduct Dropout ELU
        ElementwiseMultiply FmOrder2 FusedInnerProduct FusedReshapeConcat FusedReshapeConcatGeneral GRU
        Gather InnerProduct Interaction LayerNorm MLP MatrixMultiply MultiCross MultiCrossEntropyLoss
        MultiHeadAttention PReLU_Dice ReLU ReLUHalf ReduceMean ReduceSum Reshape Scale Select SequenceMask
        Sigmoid Slice Softmax Sub WeightMultiply""",
    "LrPolicy_t": "fixed",
    "MetricsRawType": "Loss Pred Label",
    "MetricsType": "AUC AverageLoss HitRate NDCG SMAPE",
    "Optimizer_t": "Ftrl Adam RMSProp AdaGrad MomentumSGD Nesterov SGD",
    "PowerLaw_t": "Long Medium Short Specific",
    "Regularizer_t": "L1 L2",
    "SourceType_t": "FileList Mmap Parquet",
    "Tensor_t": "Train Evaluate",
    "TrainPSType_t": "Staged Cached",
    "Update_t": "Local Global LazyGlobal",
}

ENUMS: dict[str, type[Enum]] = {
    name: cast(Any, Enum)(name, members, module="hugectr", start=0) for name, members in _MEMBERS.items()
}

RELEASES_OF_MEMBER = {
    "DotProduct": span(until="3.3.1"),
    "FusedInnerProduct": span(until="23.09"),
    "LayerNorm": span("3.7"),
    "MLP": span("4.2"),
    "Select": span("23.08"),
    "Ftrl": span("4.3"),
    "LocalizedSlotSparseEmbeddingOneHot": span(until="23.12"),
    "HybridSparseEmbedding": span(until="23.12"),
}

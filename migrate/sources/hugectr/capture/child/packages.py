"""Puts the stand-ins where the script's imports find them, ahead of anything installed."""

import importlib
import sys
from types import ModuleType
from typing import Any

from . import mpi
from .collection import EmbeddingCollectionConfig, EmbeddingTableConfig, refuse_planner
from .dense import DenseLayer, GroupDenseLayer
from .enums import ENUMS
from .inert import Inert, InertBase, InertModule, InertPackages, register
from .inputs import DataReaderSparseParam, Input, SparseEmbedding
from .model import LearningRateScheduler, Model, TrainingCallback
from .settings import (
    AsyncParam,
    DataGeneratorParams,
    DataReaderParams,
    EmbeddingTrainingCacheParams,
    OptParamsPy,
    Solver,
    create_oversubscriber,
)

_CLASSES = (
    AsyncParam,
    DataReaderParams,
    DataReaderSparseParam,
    DenseLayer,
    EmbeddingCollectionConfig,
    EmbeddingTableConfig,
    GroupDenseLayer,
    Input,
    LearningRateScheduler,
    Model,
    OptParamsPy,
    Solver,
    SparseEmbedding,
    TrainingCallback,
)
_WITHOUT_EFFECT = (
    "CreateHMemCache",
    "DatabaseType_t",
    "DenseLayerComputeConfig",
    "DenseLayerSwitchs",
    "HybridEmbeddingParam",
    "UpdateSourceType_t",
)
_SUBMODULES = ("hugectr.data", "hugectr.inference", "hugectr.tools")


class _Constants(ModuleType):
    """MLPerf's constants are their own names in lower case, and one of them names the model."""

    def __getattr__(self, name: str) -> str:
        if name.startswith("_"):
            raise AttributeError(name)
        return name.lower()


class _CommunicationHandler(InertBase):
    def global_rank(self) -> int:
        return 0

    local_rank = global_rank


def install(nodes: int) -> None:
    sys.meta_path.insert(0, InertPackages("mlperf_logging", "mlperf_common", "hugectr2onnx", *_SUBMODULES))
    _install_hugectr()
    _install_mlperf()
    mpi.install(nodes)


def _install_hugectr() -> None:
    # pybind11 also exports each enumeration's members at the top level.
    members: dict[str, Any] = {member.name: member for enum in ENUMS.values() for member in enum}
    members |= ENUMS
    members |= {kind.__name__: kind for kind in _CLASSES}
    members |= {name: Inert(f"hugectr.{name}") for name in _WITHOUT_EFFECT}
    register(
        ModuleType("hugectr"),
        **members,
        CreateETC=EmbeddingTrainingCacheParams,
        CreateMOS=create_oversubscriber,
        CreateSolver=Solver,
        CreateOptimizer=OptParamsPy,
        ModelPerfExt=Model,
        EmbeddingPlanner=refuse_planner,
        EmbeddingTablePlaceHolder=refuse_planner,
        __version__="25.3.0",
    )
    for name in _SUBMODULES:
        importlib.import_module(name)
    vars(sys.modules["hugectr.tools"]).update(DataGeneratorParams=DataGeneratorParams)


def _install_mlperf() -> None:
    importlib.import_module("mlperf_logging.mllog")
    register(_Constants("mlperf_logging.mllog.constants"))
    importlib.import_module("mlperf_common.frameworks")
    register(InertModule("mlperf_common.frameworks.hugectr"), HCTRCommunicationHandler=_CommunicationHandler)

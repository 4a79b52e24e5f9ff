"""A Triton repository whose models have HPS_TRT nodes, as NVIDIA's notebooks leave one."""

import mmap
from dataclasses import dataclass, replace
from pathlib import Path

from migrate.common.text import listing
from migrate.errors import InputError, os_errors_as
from migrate.graph.plugin_nodes import OP_TYPE
from migrate.options import Options, check_name
from migrate.repository.versions import model_names
from migrate.sources.base import Source
from migrate.sources.old_repository.old_config import is_old
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.loading import carried_options
from migrate.sources.onnx.model_file import ModelFile
from migrate.sources.onnx.source_model import OnnxModel
from migrate.triton.config import CONFIG_FILE, data_type
from migrate.triton.models import TritonModel, read_source_models, type_name


@dataclass(frozen=True)
class PluginModel:
    triton: TritonModel
    graphs: dict[int, Path]
    """By version."""

    @property
    def served_graph(self) -> Path:
        return self.graphs[max(self.triton.served)]

    def load(self, number: int, source: Source, options: Options) -> OnnxModel:
        config, export = self.triton.config, Export(replace(source, folder=self.graphs[number]))
        old: dict[str, object] = {
            "max_batch_size": config.max_batch_size or None,
            "gpus": sorted({gpu for group in config.instance_group for gpu in group.gpus}) or None,
            "instances": max((group.count for group in config.instance_group), default=0) or None,
        }
        model = OnnxModel(export, carried_options(export, options, old))
        specs = {spec.name: spec for spec in (*model.inputs, *model.outputs)}
        for tensor in *config.input, *config.output:
            spec, dims = specs.get(tensor.name), [-1] * (config.max_batch_size > 0) + list(tensor.dims)
            fits = (
                spec
                and len(dims) == len(spec.dims)
                and all(-1 in pair or pair[0] == pair[1] for pair in zip(dims, spec.dims, strict=True))
            )
            if not (spec and fits and tensor.data_type == data_type(spec.dtype)):
                raise InputError(
                    f"The clients of {self.triton.name} know {tensor.name!r} as {type_name(tensor.data_type)} {dims}, "
                    "but "
                    f"{export.path} has {f'it as {spec.dtype} {spec.dims}' if spec else 'no such tensor'}. Use the "
                    "graph that the engine was built from, or export one with that interface."
                )
        return model


@dataclass(frozen=True)
class PluginRepository:
    models: dict[str, PluginModel]
    others: dict[str, TritonModel]

    def chosen(self, name: str | None) -> dict[str, PluginModel]:
        if name is not None and name not in self.models:
            raise InputError(
                f"A model keeps its name, which its clients use, so --name only chooses among: {listing(self.models)}."
            )
        return {check_name(each): model for each, model in self.models.items() if name in (None, each)}

    def only(self, name: str | None) -> PluginModel:
        if len(chosen := self.chosen(name)) > 1:
            raise InputError(f"The repository has several models: {listing(chosen)}. Choose one with --name.")
        return next(iter(chosen.values()))


def find_plugin_repository(source: Path) -> PluginRepository | None:
    """`source` can be a whole repository, or one model's folder. One with a hugectr model is an old repository."""
    with os_errors_as(InputError, "read the source"):
        if not source.is_dir() or not any(any(source.glob(place + CONFIG_FILE)) for place in ("", "*/")):
            return None
        alone, found = (source / CONFIG_FILE).exists(), read_source_models(source)
        if model_names(source.parent if alone else source) or any(is_old(each.config) for each in found.values()):
            return None
        models = {name: model for name, each in found.items() if (model := _plugin_model(each))}
    others = {name: each for name, each in found.items() if name not in models and not each.is_stray}
    return PluginRepository(models, others) if models else None


def _plugin_model(model: TritonModel) -> PluginModel | None:
    graphs: dict[int, Path] = {}
    for number, folder in model.versions.items():
        files = [path for path in sorted(folder.glob("*.onnx")) if _mentions_plugin(path)]
        files = [path for path in files if any(node.op_type == OP_TYPE for node in ModelFile(path).model.graph.node)]
        if len(files) > 1:
            raise InputError(
                f"{folder} has several graphs with {OP_TYPE} nodes: {listing(each.name for each in files)}. Keep one."
            )
        graphs |= {number: files[0]} if files else {}
    for number, folder in model.served.items():
        if number not in graphs and (
            graphs or (model.backend == "tensorrt" and _mentions_plugin(model.model_file(folder)))
        ):
            raise InputError(
                f"{folder} is served with {OP_TYPE} nodes, but has no ONNX file, and an engine can't be turned back "
                "into one. Copy into that folder the .onnx file that the engine was built from."
            )
    if graphs and (model.config_error or not model.served):
        raise InputError(model.config_error or f"The version_policy of {model.name} serves none of its versions.")
    return PluginModel(model, graphs) if graphs else None


def _mentions_plugin(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(OP_TYPE.encode()) >= 0

"""An ONNX file and its external data. Large tensors stay on disk until they are asked for."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx.inliner

from migrate.errors import InputError, MigrateError, os_errors_as
from migrate.graph.constants import as_initializers
from migrate.graph.tensor_types import numpy_type
from migrate.graph.wiring import all_graphs, opset_of, tidy
from migrate.sources.onnx.wire_format import load_outline
from migrate.tables.columns import ArrayColumn
from migrate.tables.table import Column, Table, file_size

_LOADED_UP_TO = 1 << 17
_IR_WITHOUT_LISTED_WEIGHTS = 4


class Stretch(NamedTuple):
    path: Path
    offset: int
    length: int


@contextmanager
def graph_errors(path: Path, failure: str = "is not a valid ONNX model") -> Iterator[None]:
    """A damaged graph can break any step that reads it, in protobuf, ONNX, ONNX Runtime or NumPy."""
    try:
        yield
    except (MigrateError, MemoryError, OSError):
        raise
    except Exception as error:
        raise InputError(f"{path} {failure}: {str(error)[:600] or type(error).__name__}") from error


def tensor_bytes(tensor: onnx.TensorProto) -> int:
    return prod(tensor.dims) * numpy_type(tensor.data_type).itemsize


class ModelFile:
    """In `model`, every constant is an initializer, and no node is in a function."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not file_size(path):
            raise InputError(f"{path} is empty. Export the model again.")
        with os_errors_as(InputError, "read the model"), graph_errors(path):
            if _is_zip(path):
                raise InputError(
                    f"{path} is a zip file. If tf2onnx wrote it with --large_model, unzip it and name the "
                    "__MODEL_PROTO.onnx inside. If it is a PyTorch checkpoint, export the model with torch.onnx.export."
                )
            model = load_outline(path)
            if not (model.graph.node and model.graph.output and opset_of(model)):
                raise ValueError("it has no graph with nodes, outputs and an opset")
            self.model = onnx.inliner.inline_local_functions(model) if model.functions else model
            self.model.ir_version = max(model.ir_version, _IR_WITHOUT_LISTED_WEIGHTS)
            as_initializers(self.model.graph)
            self._stretches = {_reference(tensor): self._locate(tensor) for tensor in _on_disk(self.model)}
            self.fill(self.model, {each.name for each in _on_disk(self.model) if tensor_bytes(each) > _LOADED_UP_TO})
            for graph in list(all_graphs(self.model.graph))[::-1]:
                del graph.value_info[:]
                for node in graph.node:
                    node.ClearField("doc_string")  # These two hold stack traces, with the exporting machine's paths.
                    node.ClearField("metadata_props")
                tidy(graph)

    @property
    def files(self) -> list[Path]:
        return sorted({self.path, *(stretch.path for stretch in self._stretches.values())})

    def fill(self, model: onnx.ModelProto, but: Collection[str] = ()) -> None:
        """Read into `model`, which is this file's or was made from it, the tensors that are still on disk."""
        for tensor in _on_disk(model):
            if tensor.name not in but and (stretch := self._stretches.get(_reference(tensor))):
                content = Column(stretch.path, "u1", stretch.length, stretch.offset).read(0, 1)
                tensor.raw_data = content.tobytes()
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")

    def table(self, tensor: onnx.TensorProto) -> Table:
        """The tensor's rows, with their numbers as keys."""
        rows, width, dtype = tensor.dims[0], prod(tensor.dims[1:]), numpy_type(tensor.data_type).str
        if stretch := self._stretches.get(_reference(tensor)):
            column = Column(stretch.path, dtype, width, stretch.offset)
        else:
            column = ArrayColumn(
                self.path, dtype, width, values=onnx.numpy_helper.to_array(tensor).reshape(rows, width)
            )
        return Table(self.path, rows, None, column)

    def _locate(self, tensor: onnx.TensorProto) -> Stretch:
        given, needed = dict(_reference(tensor)), tensor_bytes(tensor)
        location, folder = given.get("location", ""), self.path.parent
        path, place = folder / location, f"{self.path} keeps the tensor {tensor.name!r} in {location!r}"
        if path != self.path and (Path(location).is_absolute() or not path.resolve().is_relative_to(folder.resolve())):
            raise InputError(
                f"{place}, which is outside the model's folder. Put the data file itself beside the model."
            )
        if not path.is_file():
            raise InputError(f"{place}, which is missing. Copy the external data along with the model.")
        offset = int(given.get("offset") or 0)
        length = int(given.get("length") or path.stat().st_size - offset)
        # With no length, other tensors may follow this one.
        if offset < 0 or needed < 0 or length < needed or ("length" in given and length > needed):
            raise InputError(f"{place}, with {length:,} bytes where its shape needs {needed:,}. Copy it again.")
        if offset + needed > path.stat().st_size:
            raise InputError(f"{place}, which ends before the tensor does. Copy it again.")
        return Stretch(path, offset, needed)


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK" and zipfile.is_zipfile(file)


def _on_disk(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in all_graphs(model.graph):
        in_nodes = [each.t for node in graph.node for each in node.attribute if each.HasField("t")]
        yield from (each for each in (*graph.initializer, *in_nodes) if each.data_location == each.EXTERNAL)


def _reference(tensor: onnx.TensorProto) -> tuple[tuple[str, str], ...]:
    given = tuple((entry.key, entry.value) for entry in tensor.external_data)
    return (*given, ("bytes", str(tensor_bytes(tensor))))

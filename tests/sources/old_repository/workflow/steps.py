"""What the tests of workflow steps share."""

import json
import shutil
import tarfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from migrate.sources.base import Source
from migrate.sources.old_repository.contents import find_old_repository, read_old_model
from migrate.sources.old_repository.migrated_model import load_model
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.sources.old_repository.workflow.consumer import Consumer
from migrate.sources.old_repository.workflow.step import write_step
from migrate.triton.config import read_config
from tests.sources.old_repository.old import add_ensemble, add_old_model
from tests.support import graphs as g

FIXTURES = Path(__file__).parent / "fixtures"
SLOT_SIZE = 10
_TRITON_TYPES = {
    "int32": "INT32",
    "int64": "INT64",
    "float32": "FP32",
    "float64": "FP64",
    "bool": "BOOL",
    "object": "STRING",
}


def assert_same_reply(found, expected):
    for name in INPUTS:
        assert (found[name].dtype, found[name].shape) == (expected[name].dtype, expected[name].shape), name
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def forbid_other_packages(version):
    """The step then fails in Triton if it uses more than NumPy, whatever is installed."""
    with (version / "model.py").open("a") as file:
        file.write(
            "\nimport sys\n"
            "for package in 'pandas', 'nvtabular', 'merlin', 'pyarrow', 'migrate':\n"
            "    assert sys.modules.setdefault(package, None) is None, package\n"
        )


@dataclass(frozen=True)
class Fitted:
    """A workflow that fitting.py made, with a request and what NVTabular's own `transform` made of it."""

    folder: Path

    @cached_property
    def case(self):
        return json.loads((self.folder / "case.json").read_text())

    def is_list(self, column):
        return isinstance(self.case["request"][column][0], list)

    def add_to(self, old, name="m", listed=True, **keywords):
        """An old repository, as the exporter would have written it."""
        case = self.case
        add_old_model(old, name, _network(len(case["cats"]), self._dense_width))
        types = {column: _TRITON_TYPES[dtype] for column, dtype in case["types"].items()}
        parameters = {"cats": case["cats"], "conts": case["conts"]} if listed else {}
        add_ensemble(old, name, types, {"model.py": "import hugectr\n"}, parameters, **keywords)
        shutil.copytree(self.folder / "workflow", old / f"{name}_nvt/1/workflow")
        return old

    @property
    def interface(self):
        """All that `exported` depends on."""
        return repr([self.case["types"], self.case["cats"], self.case["conts"], self._dense_width])

    @property
    def slot_sizes(self):
        return [SLOT_SIZE] * len(self.case["cats"])

    def exported(self, scratch, with_sizes=True, **keywords):
        """The step's config, and the model that it feeds."""
        old = self.add_to(scratch / "old", **keywords)
        model = read_old_model("m", *find_old_repository(old).old["m"], None)
        loaded = load_model(model, Source(old), {}, scratch / "new")
        consumer = Consumer(loaded.layout, loaded.current, tuple(self.slot_sizes) if with_sizes else None)
        return read_config(old / "m_nvt/config.pbtxt"), consumer

    def write_step(self, scratch, workflow_hash=None, **keywords):
        """Into `scratch`/step/1."""
        return write_step(
            scratch / "step/1", self.folder / "workflow", *self.exported(scratch, **keywords), workflow_hash
        )

    def request(self, rows=slice(None)):
        """Lists are padded, and their lengths are beside them."""
        tensors = {}
        for name, cells in self.case["request"].items():
            cells, dtype = cells[rows], self.case["types"][name]
            if self.is_list(name):
                tensors[f"{name}__nnzs"] = np.array([[len(cell)] for cell in cells])
                cells = [cell + ["" if dtype == "object" else 0] * (3 - len(cell)) for cell in cells]
            tensors[name] = np.array(cells, dtype).reshape(len(cells), -1)
        return tensors

    def reply(self, rows=slice(None)):
        cats, conts = (self._by_sample(role, rows) for role in ("cats", "conts"))
        keys = [key + SLOT_SIZE * slot for sample in cats for slot, cell in enumerate(sample) for key in cell]
        return {
            "DES": np.array([[value for sample in conts for cell in sample for value in cell]], np.float32),
            "CATCOLUMN": np.array([keys], np.int64),
            "ROWINDEX": np.cumsum([[0, *(len(cell) for sample in cats for cell in sample)]], 1).astype(np.int32),
        }

    def _by_sample(self, role, rows):
        columns = [self.case["transformed"][name][rows] for name in self.case[role]]
        return [[cell if isinstance(cell, list) else [cell] for cell in row] for row in zip(*columns, strict=True)]

    @property
    def _dense_width(self):
        return sum(len(cell) for sample in self._by_sample("conts", slice(1)) for cell in sample)


def _network(slots, dense_width):
    return g.graph(
        g.data(dense_width, keys=(3,) * slots),
        g.embedding(),
        g.layer("Reshape", "emb", "flat", leading_dim=4 * slots),
        *[g.layer("Concat", ["flat", "dense"], "all")] * bool(dense_width),
        g.fc("all" if dense_width else "flat", "logit", 1),
        g.loss("logit"),
    )


@cache
def _files(archive):
    with tarfile.open(archive) as packed:
        return {member.name: packed.extractfile(member).read() for member in packed if member.isfile()}


def recipes_in(archive):
    return sorted({name.partition("/")[0] for name in _files(archive)})


def unpack(archive, recipe, folder):
    for name, content in _files(archive).items():
        if name.startswith(f"{recipe}/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return Fitted(folder / recipe)


def fitted(recipe, folder, release="1.8.1"):
    return unpack(FIXTURES / f"{release}.tar.xz", recipe, folder / release)

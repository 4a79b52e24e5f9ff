"""Stands where TensorRT would, to test the steps around a build. It says nothing about engines."""

import shutil
from dataclasses import dataclass

import numpy as np

import migrate
from migrate.deploy import engines
from migrate.runners.cpu import CpuRunner


class SkewedRunner(CpuRunner):
    def predict(self, inputs):
        return {name: array + np.float32(0.01) for name, array in super().predict(inputs).items()}


@dataclass(frozen=True)
class CpuTools(engines.BuildTools):
    fault: str | None = None

    def build(self, version, onnx_path, plan):
        shutil.copyfile(onnx_path, plan)
        if self.fault == "builder":
            raise migrate.MachineError("The builder ran out of memory.")

    def open(self, store, plan):
        assert plan.parent != store.version.folder
        return (SkewedRunner if self.fault == "answers" else CpuRunner)(store.version, store)

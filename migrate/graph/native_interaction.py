"""Computes an HPS_INTERACTION node."""

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.errors import MachineError
from migrate.graph.interaction_nodes import InteractionCall
from migrate.tables.native_library import NativeLibrary


def interact(library: NativeLibrary, call: InteractionCall, given: Tensors) -> Array:
    dense, vectors = (np.require(given[name], np.float32, ["C", "A"]) for name in call.inputs)
    samples, slots, width = vectors.shape
    if dense.shape != (samples, width) or call.width != width + slots * (slots + 1) // 2 + 1:
        raise ValueError(f"an interaction can't take the shapes {list(dense.shape)} and {list(vectors.shape)}")
    output = np.empty((samples, 1, call.width), np.float32)
    addresses = (array.ctypes.data for array in (dense, vectors, output))
    if failure := library.functions.hps_interact(*addresses, *vectors.shape, library.chosen_instructions()):
        raise MachineError(f"Could not compute an interaction: {failure.decode()}")
    return output

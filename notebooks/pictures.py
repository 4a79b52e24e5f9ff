"""The notebooks' figures."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import onnx
from numpy.typing import NDArray

_COLOURS = {"HPS_TRT": "#f4a259", "request": "#bcd8c1", "answer": "#bcd8c1"}


def draw_graph(path: Path) -> None:
    """Draw an ONNX model from top to bottom. A run of ordinary nodes from one HugeCTR layer is one box."""
    graph = onnx.load(path, load_external_data=False).graph
    box_of = {tensor.name: (tensor.name, "request") for tensor in graph.input}
    outputs = {tensor.name for tensor in graph.output}
    ops: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    sources: dict[tuple[str, str], list[tuple[str, str]]] = {box: [] for box in box_of.values()}
    looked_up = set()
    for node in graph.node:
        layer = node.name.split("/")[1]
        kind = "HPS_TRT" if node.op_type == "HPS_TRT" else "after" if layer in looked_up else "before"
        box = (layer, "answer" if node.output[0] in outputs else kind)
        if kind == "HPS_TRT":
            looked_up.add(layer)
        ops[box].append(node.op_type)
        sources.setdefault(box, []).extend(box_of[name] for name in node.input if box_of.get(name, box) != box)
        box_of[node.output[0]] = box

    levels: dict[tuple[str, str], int] = {}
    places: dict[tuple[str, str], tuple[float, float]] = {}
    for box, own in sources.items():
        levels[box] = 1 + max((levels[source] for source in own), default=-1)
        across = float(np.mean([places[source][0] for source in set(own)])) if own else float(len(places))
        places[box] = (across, -levels[box])

    _, axes = plt.subplots(figsize=(8, 0.85 * (max(levels.values()) + 1)))
    patches = {}
    for box, place in places.items():
        detail = box[1] if box[1] in ("request", "answer") else ", ".join(dict.fromkeys(ops[box]))
        style = {"boxstyle": "round,pad=0.4", "fc": _COLOURS.get(box[1], "#e8eef4"), "ec": "#555"}
        patches[box] = axes.text(*place, f"{box[0]}\n{detail}", ha="center", va="center", bbox=style).get_bbox_patch()
    for box, own in sources.items():
        for source in set(own):
            arrow = {"arrowstyle": "-|>", "color": "#555", "patchA": patches[source], "patchB": patches[box]}
            axes.annotate("", places[box], places[source], arrowprops=arrow, zorder=4)
    axes.set(xlim=(-0.6, len(graph.input) - 0.4), ylim=(-max(levels.values()) - 0.5, 0.5))
    axes.axis("off")
    plt.show()


def plot_errors(found: NDArray[Any], expected: NDArray[Any], tolerance: float) -> None:
    _, axes = plt.subplots(figsize=(8, 3.2))
    axes.scatter(expected.ravel(), np.abs(found - expected).ravel(), s=5, alpha=0.4)
    axes.axhline(tolerance, color="#c0392b", linestyle="--", label=f"tolerance, {tolerance:g}")
    axes.set_yscale("symlog", linthresh=1e-9)
    axes.set(xlabel="the training script's prediction", ylabel="absolute error", ylim=(-2e-10, 30 * tolerance))
    axes.legend(loc="upper right")
    plt.show()


def plot_roc(labels: NDArray[Any], scores_by_name: dict[str, NDArray[Any]]) -> None:
    _, axes = plt.subplots(figsize=(5.5, 4.5))
    for number, (name, scores) in enumerate(scores_by_name.items()):
        ranked = labels[np.argsort(-scores.ravel())]
        hits, misses = np.cumsum(ranked) / ranked.sum(), np.cumsum(1 - ranked) / (1 - ranked).sum()
        area = (hits * (1 - ranked)).sum() / (1 - ranked).sum()
        axes.plot(
            misses, hits, linewidth=1.5 if number else 6, alpha=1 if number else 0.3, label=f"{name}: AUC {area:.4f}"
        )
    axes.plot([0, 1], [0, 1], color="#999", linestyle=":")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(loc="lower right")
    plt.show()

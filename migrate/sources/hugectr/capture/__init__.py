"""Gets a complete graph from a training script, without HugeCTR or a GPU."""

from migrate.sources.hugectr.capture.advice import Obstacle, dynamic_table_warnings
from migrate.sources.hugectr.capture.choice import CHOICE_KEY
from migrate.sources.hugectr.capture.comparison import disagreements
from migrate.sources.hugectr.capture.formatting import format_graph
from migrate.sources.hugectr.capture.script import Recording, record_script

__all__ = [
    "CHOICE_KEY",
    "Obstacle",
    "Recording",
    "disagreements",
    "dynamic_table_warnings",
    "format_graph",
    "record_script",
]

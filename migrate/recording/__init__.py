"""Gets a complete graph from a training script, without HugeCTR or a GPU."""

from migrate.recording.comparison import disagreements
from migrate.recording.formatting import format_graph
from migrate.recording.script import Recording, record_script

__all__ = ["Recording", "disagreements", "format_graph", "record_script"]

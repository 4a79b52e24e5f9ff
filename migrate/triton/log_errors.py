"""The errors in Triton's log: which are harmless, and what the rest come down to."""

import re

from migrate.common.plugin_log import plugin_errors
from migrate.common.text import listing

# A server prints these, and serves all the same, if it lacks a GPU or its metrics, or gets a configuration by request.
_HARMLESS = re.compile(
    r"""
    cudadriverhelper has not been initialized | failed to initialize nvml (?!:driver/library)
    | (?:failed|unable) to allocate pinned system memory | failed to initialize cuda memory manager
    | unable to read cuda capable devices | gpu metrics will not be available | dcgm unable to
    | unable to create stream for | dcgmstartembedded | unable to get device uuid | failed to enable peer access
    | (?:failed|unable) to get (?:power|energy|gpu utilization|utilization|memory usage|memory info)
    | failed call to cuinit | unable to register cu(?:dnn|fft|blas) factory
    | failed to set config modification time: model_config_content_name_ is empty
    | find: .{1,3} usr/lib/ssl/private | grep: .{0,3} proc/driver/nvidia
    | (?:could not load dynamic|cannot dlopen some \w{1,9}) librar
    """,
    re.VERBOSE,
)
# Triton passes one failure up through the instance, the model and its ensembles, and each puts its own words in front.
_WRAPPER = re.compile(
    r"(?:ERROR: Failed to create instance|TritonModelException|/.*? could not be loaded"
    r"|Internal|Invalid argument|Not found|Unavailable|Unsupported|Unknown"
    r"|failed to load '(?P<model>[^']+)' version (?P<version>\d+)"
    r"|ensemble '(?P<ensemble>[^']+)' depends on .*? is at UNAVAILABLE state): "
)
_MOST_CAUSES = 8
_LONGEST = 600
LOAD_FAILED = "failed to load all models"


def is_harmless(error: str, first_line: str) -> bool:
    """The harmless words must begin in its first line, since the later ones may be about something else."""
    found = _HARMLESS.search(error[:600].replace(" ", "").lower())
    return found is not None and found.start() < len(first_line.replace(" ", ""))


def causes_in(log: str) -> list[str]:
    """Each once, with the models that it stopped. A log with no error gives its last lines."""
    lines = [line for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if re.match(r"E\d{4} |error:", line) and not is_harmless(line, line)]
    telling = [line for line in errors if LOAD_FAILED not in line] or errors or lines[-5:]
    stopped: dict[str, dict[str, int]] = {cause: {} for cause in plugin_errors(lines)}
    for line in telling:
        cause, models = _unwrapped(re.sub(r"^[EIW]\d{4} .*?\] ", "", line).strip('"').split("\\n\\nAt:")[0])
        lowest = stopped.setdefault(cause, {})
        for name, version in models:
            lowest[name] = min(version, lowest.get(name, version))
    causes = []
    for cause, lowest in stopped.items():
        names = listing(f"{name} version {version}" if version else name for name, version in lowest.items())
        causes.append(f"{names}: {_shortened(cause)}" if names else _shortened(cause))
    more = len(causes) - _MOST_CAUSES
    return causes[:_MOST_CAUSES] + [f"... and {more} more."] * (more > 0)


def _unwrapped(message: str) -> tuple[str, list[tuple[str, int]]]:
    """Also returns the models that it names, with their versions. An ensemble's is 0."""
    models = []
    while (wrapper := _WRAPPER.match(message)) and wrapper.end() < len(message):
        if name := wrapper["model"] or wrapper["ensemble"]:
            models.append((name, int(wrapper["version"] or 0)))
        message = message[wrapper.end() :]
    return message, models


def _shortened(cause: str) -> str:
    """The end of a long message often has the reason."""
    return cause if len(cause) <= _LONGEST else f"{cause[: _LONGEST // 2]} ... {cause[-_LONGEST // 2 :]}"

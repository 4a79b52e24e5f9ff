"""Which lines of a log report an error, whatever it is about, and which of those a healthy server prints too."""

import re
from typing import Literal

Level = Literal["error", "warning", "info"] | None

# Triton, gRPC and TensorFlow give the level as a letter.
_LETTER = re.compile(r"([IWEF])\d{4} \d\d:\d\d:\d|\d{4}-\d\d-\d\d[T ][\d:.Z]{8,24} ([IWEF]) ")
_LEVELS: dict[str, Level] = {"I": "info", "W": "warning", "E": "error", "F": "error"}
_WARNING = re.compile(r"\bWARN(?:ING)?\b|Warning:|^warning:|\[W[\]:]")
# These count even in a line of Triton's at the level I, which is how it passes on a Python model's exception.
_FAILURE = re.compile(
    r"""
    (?<=[A-Za-z])(?:Error|Exception)(?::|\(['"]) | \bException: | Traceback\ \(most\ recent | \[StatusCode\.(?!OK)[A-Z]
    | UNAVAILABLE:\ (?!unload)\S | Not\ loaded:\ \S | terminate\ called | Segmentation\ fault | core\ dumped
    | Signal\ \((?:[4678]|11)\)\ received | OOMKilled | Infer\ failed: | Process\ received\ signal
    | Signal:\ (?:Bus|Abort|Floating|Illegal) | Caught\ signal\ (?:[4678]|11)\b
    """,
    re.VERBOSE,
)
_ERROR = re.compile(
    r"""
    \b(?:ERROR|FATAL|CRITICAL)\b(?![=_]|\ \(\d) | \[[EF][\]:] | (?:^|[:\]]\ ?)(?i:(?:fatal\ )?error|fatal|panic):\ +\S
    | (?i:runtime|cuda|lookup|had|onnxruntime)\ [Ee]rror: | Error\ Code\ \d+: | \{\ ?["']error["']\ ?: | level=error
    | Error\ response\ from | error\ while\ loading | Assertion\ .{1,300}\ failed | ^Killed$ | \d\ +Killed\b
    | ^(?:Aborted|Bus\ error|Illegal\ instruction)\b | exited\ with\ code\ (?!0|130|143)\d | :\ unrecognized\ option
    | :\ command\ not\ found | ^(?:Internal|Invalid\ argument|Not\ found|Unavailable|Unsupported):\ \S
    | &&&&\ FAILED | failed\ with\ exit\ (?:status|code) | \]\ (?:INTERNAL|INVALID_ARG|NOT_FOUND|UNAVAILABLE)\ -
    | \[(?i:error|fatal|critical)\] | "(?:level|severity)":\ ?"(?:error|fatal)" | \brpc\ error: | \ Check\ failed:
    | ^[A-Z][A-Za-z]{1,40}Error$ | (?i:cuda\ failure) | ^CMake\ Error | \]?:\ \*\*\*\  | ^curl:\ \(\d+\)
    | <HTTPSocketPoolResponse\ status=5 | HTTP/1\.[01]\ 5\d\d
    # A shell, the C library, and the system's own words for a call that failed.
    | (?:\bline\ |sh:\ )\d+:\ [^:]{1,200}:\ \S | (?i:exec\ format\ error) | :\ (?:invalid|illegal)\ option
    | :\ (?:Permission\ denied|No\ such\ file\ or\ directory|No\ space\ left|Cannot\ allocate\ memory
        |Connection\ refused|Too\ many\ open\ files|Read-only\ file\ system|Address\ already\ in\ use|timed\ out)
    | double\ free | (?:free|malloc|munmap_chunk)\(\):\  | stack\ smashing | ^Floating\ point\ exception
    # Docker, Kubernetes and systemd.
    | CrashLoopBackOff | ImagePullBackOff | ErrImagePull | Back-off\ restarting | failed\ liveness\ probe
    | (?:Exited\ \(|Exit\ Code:\ +|code=exited,\ status=)(?!0|130|143)\d
    """,
    re.VERBOSE,
)
_COMPLAINT = re.compile(r"(?i:failed to|unable to|could not|cannot) ")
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


def level_of(line: str) -> Level:
    if letter := _LETTER.match(line):
        return _LEVELS[letter[1] or letter[2]]
    return "warning" if _WARNING.search(line, 0, 200) else None


def reports_error(line: str, *, may_be_wrapped: bool) -> bool:
    """A line that begins "failed to" counts, unless it may be the wrapped rest of another."""
    if letter := _LETTER.match(line):
        level = _LEVELS[letter[1] or letter[2]]
        return level == "error" or (level == "info" and _FAILURE.search(line) is not None)
    marks = _FAILURE.search(line), _ERROR.search(line), None if may_be_wrapped else _COMPLAINT.match(line)
    first = min((mark.start() for mark in marks if mark), default=None)
    return first is not None and not _WARNING.search(line, 0, first)


def is_harmless(error: str, first_line: str) -> bool:
    """The harmless words must begin in its first line, since the later ones may be about something else."""
    found = _HARMLESS.search(error[:600].replace(" ", "").lower())
    return found is not None and found.start() < len(first_line.replace(" ", ""))

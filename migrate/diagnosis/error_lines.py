"""Which lines of a log report an error, whatever it is about."""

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

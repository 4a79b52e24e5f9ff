"""Recovers a log's messages from what terminals, container runtimes, mail and bug trackers make of them."""

import gzip
import html
import io
import json
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO

from migrate.diagnosis.error_lines import Level, level_of, reports_error
from migrate.errors import InputError, os_errors_as
from migrate.triton.log_errors import is_harmless

END_BYTES = 16 << 20
"""How much is read from each end of a longer log."""

_ESCAPE = r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033|\\e|#033|\^\[|\u241b|\ufffd|ESC)"
_COLOUR = re.compile(rf"{_ESCAPE}\[[0-9;?]*[A-Za-z]|\[[0-9]{{1,2}}(?:;[0-9]{{1,3}}){{0,4}}m(?!\w*\])")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\u2502", "''\"\" |", "\0\ufeff\u200b")
# Matched only from the start of a run: trying again from each of its backslashes takes quadratic time.
_BACKSLASHES = r"\\(?<!\\\\)\\*"
# Python refuses to convert thousands of digits, whether in an HTML entity or where a rule expects a version.
_OVERLONG_NUMBER = re.compile(r"(?<!\d)(\d{200})\d+")
_GLOG = r"[IWEF]\d{4} \d\d:\d\d:\d\d\.\d+"
_DATE = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"
# A copy made with the mouse often loses the first letter.
_CLIPPED_GLOG = r"\d{4} \d\d:\d\d:\d\d\.\d+(?= +\d+ \S+:\d+\])"
_HEADER = re.compile(rf"(?:{_GLOG}|{_CLIPPED_GLOG}|{_DATE}\S* [IWEF]) +(?:\d+ )?\S+:\d+\] ?")
_PREFIX = re.compile(
    r"""(?:\s*(?:
        >+ | \*(?=\ ) | \[pod/[^\]]*\] | \[\d+,\d+\]<std(?:out|err)>: | \#\d+\ \d+\.\d+(?=\ )
        | \d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)(?!\ [IWEF]\ \d)(?:\ std(?:out|err)\ [FP])?(?=\s|$)
        | [A-Z][a-z][a-z]\ [\ \d]\d\ [\d:]{8}\ \S+\ \S+\[\d+\]:
    )\ ?)*""",
    re.VERBOSE,
)
_LABEL = re.compile(r"[(\[][^\])]{1,80}[\])]:?(?= |$)")
_SERVICE = re.compile(r"([\w.-]+) +\|(?: |$)")
_STARTS_MESSAGE = re.compile(
    rf"\s*(?:{_GLOG}|{_CLIPPED_GLOG}|\[?{_DATE}|\[?\d\d/\d\d/\d{{4}}|(?:[\d:]{{8}} )?\[Model Analyzer\]"
    r"|\[(?:HCTR|HUGECTR|HPS_TRT|TRT)\]|\[libprotobuf |Signal \(\d+\) received|Thread \[|Traceback |error: "
    r"|nv_\w+\{|# [A-Z]{4} |```|\+-{3}|Request concurrency|/\S{1,300}\.py:\d+: \w{1,40}Warning: )"
)


class Message(str):
    """A message's text, with what its lines showed before they were joined."""

    level: Level = None
    has_header: bool = False
    """Whether Triton's logger wrote it."""
    errors: tuple[str, ...] = ()
    """The parts that report an error. There can be many, as lines with no header join the message before them."""


def read_log(path: Path) -> tuple[str, bool]:
    """The text, and whether its middle was left out. The path - is standard input."""
    with os_errors_as(InputError, "read the log"):
        if str(path) == "-":
            data, shortened = _both_ends(sys.stdin.buffer)
        else:
            with path.open("rb") as file:
                try:
                    data, shortened = _both_ends(_unzipped(file))
                except (EOFError, zlib.error) as error:
                    raise InputError(f"{path} is a damaged gzip file: {error}.") from None
    text = data.decode(_encoding(data), errors="replace")
    if not text.strip():
        raise InputError(f"The log {path} is empty. Triton writes to standard error, so capture it with 2>&1.")
    if len(re.findall(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]", text[:4096])) > len(text[:4096]) / 20:
        raise InputError(f"{path} is not a text file. Give the log as text, or compressed with gzip.")
    return text, shortened


def messages(text: str) -> list[Message]:
    """One string for each message, without its header, and with wrapped lines and table cells joined again."""
    joined: list[list[str]] = []
    is_open = False
    for line in _without_prefixes(_lines(text)):
        in_row = is_open and joined[-1][0].startswith("|")
        starts_row = line.startswith("|") and not (in_row and not joined[-1][-1].endswith("|"))
        ends_table = in_row and joined[-1][-1].endswith("|") and "".join(joined[-1]).count("|") > 3
        if not line:
            # A traceback has a blank line in it, and some pastes have one after every line.
            continue
        if is_open and not (starts_row or ends_table or _STARTS_MESSAGE.match(line)):
            joined[-1].append(line)
        else:
            joined.append([line])
            is_open = True
    return list(_with_tables_read(map(_message, joined)))


def _message(lines: list[str]) -> Message:
    whole = " ".join(lines)
    message = Message(_unescaped(whole))
    message.level, message.has_header = level_of(lines[0]), _HEADER.match(whole) is not None
    starts: list[int] = []
    for at, line in enumerate(lines):
        if reports_error(line, may_be_wrapped=message.has_header or starts[-1:] == [at - 1]):
            starts.append(at)
    errors = []
    for start, end in pairwise([*starts, len(lines)]):
        error = _unescaped(" ".join(lines[start:end]))
        if not error or is_harmless(error, lines[start]):
            continue
        if start == 0 and message.level == "error":
            errors = [str(message)]
            break
        errors.append(error)
    message.errors = tuple(errors)
    return message


def _unzipped(file: io.BufferedReader) -> IO[bytes] | gzip.GzipFile:
    return gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file


def _both_ends(file: IO[bytes] | gzip.GzipFile) -> tuple[bytes, bool]:
    head, tail, total = file.read(END_BYTES), b"", 0
    while block := file.read(END_BYTES):
        total += len(block)
        # Whole code units are dropped, so that UTF-16 and UTF-32 stay aligned.
        tail = (tail + block)[max(0, len(tail) + len(block) - END_BYTES) // 4 * 4 :]
    return head + tail, total > len(tail)


def _encoding(data: bytes) -> str:
    return json.detect_encoding(data).replace("utf-8-sig", "utf-8")


def _lines(text: str) -> Iterator[str]:
    text = "\n".join(map(_json_payload, re.split(r"\r\n?|\n", text.translate(_TYPOGRAPHY))))
    text = re.sub(r"<br ?/?>", "\n", _COLOUR.sub("", text))
    text = html.unescape(_OVERLONG_NUMBER.sub(r"\1...", text))
    # Escaped line breaks are real ones where a whole log was quoted, as in a notebook or an exception.
    text = re.sub(rf"{_BACKSLASHES}(?:r\\+)?n(?:\",\n\s*\")?", "\n", text)
    return iter(text.split("\n"))


def _json_payload(line: str) -> str:
    """Docker's json-file driver and most log collectors wrap each line in an object."""
    if not line.startswith('{"'):
        return line
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return line
    payloads = (record.get(key) for key in ("log", "message", "msg", "MESSAGE", "textPayload"))
    return next((payload.rstrip("\r\n") for payload in payloads if isinstance(payload, str)), line)


def _without_prefixes(lines: Iterable[str]) -> Iterator[str]:
    bare = _without_common_label([_PREFIX.sub("", line, count=1).strip() for line in lines])
    # Compose's "NAME | " looks like the tail of a wrapped table row, but it repeats, or a message follows it.
    services = Counter(found[1] for line in bare if (found := _SERVICE.match(line)))
    for line in bare:
        found = _SERVICE.match(line)
        if found and (services[found[1]] > 2 or _STARTS_MESSAGE.match(line, found.end())):
            line = _PREFIX.sub("", line[found.end() :], count=1)
        # A header starts a message wherever it stands: after an unknown prefix, or where line breaks were lost.
        yield from (part.strip() for part in re.split(f"(?={_GLOG})", line))


def _without_common_label(lines: list[str]) -> list[str]:
    """Any supervisor may put its own label before each line."""
    labels = Counter(found[0] for line in lines if (found := _LABEL.match(line)) and not _STARTS_MESSAGE.match(line))
    common = tuple(label for label, count in labels.items() if count > max(2, len(lines) / 4))
    return [_LABEL.sub("", line, count=1).strip() if line.startswith(common) else line for line in lines]


def _unescaped(message: str) -> str:
    """Releases from 24.05 on quote each message, and Markdown escapes its punctuation."""
    if header := _HEADER.match(message):
        message = message[header.end() :]
    message = re.sub(rf"{_BACKSLASHES} ?([\"'_*\[\]|])", r"\1", message).replace("**", "")
    return " ".join(message.split()).removeprefix('"').removesuffix('"')


def _with_tables_read(found: Iterable[Message]) -> Iterator[Message]:
    """A failed model's row of the status table becomes the message that Triton logs for such a failure."""
    row: list[list[str]] = []
    for message in (*found, Message()):
        cells = [cell.strip() for cell in message.strip("|").split("|", 2)] if message.startswith("|") else []
        if row and len(cells) == 3 and not cells[1]:
            row.append(cells)
            continue
        if row:
            names, versions, statuses = zip(*row, strict=True)
            name, reason = "".join(names).replace(" ", ""), " ".join(statuses).partition(":")[2].strip()
            yield Message(f"failed to load '{name}' version {versions[0]}: {reason}")
        failed = len(cells) == 3 and cells[1].isdigit() and cells[2].replace(" ", "").startswith("UNAVAILABLE:")
        row = [cells] if failed else []
        if message and not row:
            yield message

"""Searching a log's messages, wherever their lines were broken."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, islice

from migrate.diagnosis.pasted_text import Message

LOAD_FAILURE = (
    r"(?:failed to load '(?P<model>[^']{1,200})' (?:version \d+: | ,)"
    r"| poll failed for model directory '(?P<polled>[^']{1,200})':"
    r"| load failed for model '(?P<asked>[^']{1,200})':"
    r"| model '(?P<member>[^']{1,200})' loading failed with error:)"
)
MOST_FAILURES = 2000
ENGINE_FAILURE = "tensorrt|planfile"
_MODEL_GROUPS = ("model", "polled", "asked", "member")
_FAILED_VERSION = re.compile(r"failedtoload'[^']{1,200}'version(\d+)")
_LOADING = re.compile(r"loading:(?=(?P<name>[^'\n]{1,200}?):(?P<version>\d+))")
_OUTCOME = re.compile(r"(?P<outcome>successfullyloaded|failedtoload)'(?P<name>[^']{1,200})'")
_SHOWN = 400
_BLOCK = 1024
_GAP = "..."
_PYTHON_STACK = re.compile(r" At: (?:<frozen [^>]{1,60}>\(\d+\): \S+ ){0,40}\S+ \S+")


@dataclass(frozen=True)
class Hit:
    groups: dict[str, str]
    position: int
    number: int
    """Of its message."""
    model: str | None
    """The one whose failure to load the message reports."""
    quote: str
    """The message, or of a long one the part that matched and the end."""
    before: str
    rest: str
    """The message's words on either side of the match."""
    has_header: bool
    is_error: bool
    """Whether the match is in a failure to load, or in a line that reports an error."""
    is_warning: bool
    """Whether it isn't, and its message has a level. Words that were pasted without their line are neither."""

    def __getitem__(self, group: str) -> str:
        return self.groups[group]

    def word(self, group: str) -> str:
        """A name or a number, without the gap that a wrapped line leaves in it."""
        return self.groups[group].replace(" ", "")


class Log:
    """A line can break anywhere, even within a word, so patterns match with no regard to spaces.

    Write them in lower case, with spaces for legibility. They don't reach from one message into the next.
    """

    def __init__(self, messages: Sequence[str] = ()) -> None:
        self.messages = [each if isinstance(each, Message) else Message(each) for each in messages]
        texts = [squeezed(message) for message in messages]
        self._starts = [0, *accumulate(len(text) + 1 for text in texts)]
        self._text = "\n".join(texts)
        self._matched: dict[str, set[str]] = {}
        self._quotes: dict[int, set[str]] = {}
        self._errors: dict[int, str] = {}
        self._blocks: dict[int, list[int]] = {}

    def find(self, *patterns: str, most: int = 200) -> Iterator[Hit]:
        for pattern in patterns:
            for match in islice(_compiled(pattern).finditer(self._text), most):
                if "\n" not in match[0]:
                    yield self._hit(match)

    def first(self, *patterns: str) -> Hit | None:
        return next(self.find(*patterns), None)

    def model_of(self, hit: Hit, failure: str) -> str | None:
        """TensorRT and protobuf log a cause without the model's name, just before Triton reports the failure."""
        words = re.compile(rf".{{0,400}}(?:{failure})", re.VERBOSE)
        later = ((position, name) for position, name in self._failures if position > hit.position)
        return hit.model or next((name for position, name in later if words.match(self._text, position)), None)

    def errors_besides(self, quotes: Iterable[str]) -> Iterator[str]:
        """Each kind of error once, except failures to load and those that the quotes from `find` stand for."""
        matched = {words for quote in quotes for words in self._matched.get(quote, ())}
        failures = {bisect_right(self._starts, position) - 1 for position, _ in self._failures}
        # A backend logs its reason, and Triton repeats it after the model's name.
        reasons = "\n".join({squeezed(self.messages[number][:2000]) for number in sorted(failures)[:200]})
        seen = set()
        for number, message in enumerate(self.messages):
            # The parts of a wrapped error can each look like one, and a match may reach across them.
            joined, end = self._errors.get(number, "") if len(message.errors) > 1 else "", 0
            spans = [(at, at + len(each)) for each in matched if (at := joined.find(each)) >= 0] if joined else []
            for error in () if number in failures else message.errors:
                words = squeezed(error)
                start, end = end, end + len(words)
                if any(first < end and start < last for first, last in spans):
                    continue
                if (kind := re.sub(r"0x[\da-f]+|\d+", "0", words)) not in seen:
                    seen.add(kind)
                    is_repeated = len(words) >= _SHOWN // 10 and words[-_SHOWN // 10 :] in reasons
                    if not (is_repeated or any(each in words for each in matched)):
                        yield error

    def is_quoted(self, hit: Hit, quotes: set[str]) -> bool:
        """Whether one of these quotes from `find` is from the hit's message."""
        return not quotes.isdisjoint(self._quotes[hit.number])

    def loaded_after(self, model: str | None, quote: str) -> bool:
        """Whether Triton tried the model again, and loaded it, after its last failure and the quote's last use."""
        retry = self._retries.get(model or "")
        return retry is not None and self._text.find(squeezed(max(quote.split(_GAP), key=len)), retry) < 0

    @cached_property
    def _retries(self) -> dict[str, int]:
        """Where each model began the load that mended its last failure."""
        loads: dict[str, list[tuple[int, str]]] = {}
        for match in _LOADING.finditer(self._text):
            loads.setdefault(match["name"], []).append((match.start(), match["version"]))
        last = {(match["name"], match["outcome"]): match.start() for match in _OUTCOME.finditer(self._text)}
        retries = {}
        for name, position in {name: position for position, name in self._failures}.items():
            own, failed = squeezed(name), _FAILED_VERSION.match(self._text, position)
            # Loading some other version mends nothing.
            later = (at for at, version in loads.get(own, ()) if at > position and (not failed or version == failed[1]))
            retry = next(later, len(self._text))
            if last.get((own, "failedtoload"), -1) < retry < last.get((own, "successfullyloaded"), -1):
                retries[name] = retry
        return retries

    @cached_property
    def _failures(self) -> list[tuple[int, str]]:
        found = []
        for match in islice(re.finditer(LOAD_FAILURE, self._text, re.VERBOSE), MOST_FAILURES):
            group = next(group for group in _MODEL_GROUPS if match[group])
            found.append((match.start(), self._original(*match.span(group)).replace(" ", "")))
        return found

    def _hit(self, match: re.Match[str]) -> Hit:
        number = bisect_right(self._starts, match.start()) - 1
        start, end = self._starts[number], self._starts[number + 1] - 1
        message = self.messages[number]
        quote = excerpt(message, self._place(number, match.start()))
        self._matched.setdefault(quote, set()).add(match[0])
        self._quotes.setdefault(number, set()).add(quote)
        if number not in self._errors:
            self._errors[number] = squeezed("".join(message.errors))
        after = bisect_left(self._failures, (match.start() + 1,))
        subject = self._failures[after - 1][1] if after and self._failures[after - 1][0] >= start else None
        is_error = bool(subject) or match[0] in self._errors[number]
        return Hit(
            groups={name: self._original(*match.span(name)) for name in match.re.groupindex},
            position=match.start(),
            number=number,
            model=subject,
            quote=quote,
            before=self._original(max(start, match.start() - _SHOWN), match.start()),
            rest=self._original(match.end(), min(end, match.end() + _SHOWN)),
            has_header=message.has_header,
            is_error=is_error,
            is_warning=message.level is not None and not is_error,
        )

    def _original(self, start: int, end: int) -> str:
        """The text, with its spaces and capitals, that a span of the squeezed text came from."""
        if start >= end:
            return ""
        number = bisect_right(self._starts, start) - 1
        return self.messages[number][self._place(number, start) : self._place(number, end - 1) + 1]

    def _place(self, number: int, position: int) -> int:
        """Where a position of the squeezed text is in its message, which can be a whole log on one line."""
        message, index = self.messages[number], position - self._starts[number]
        if number not in self._blocks:
            counts = (_BLOCK - message.count(" ", at, at + _BLOCK) for at in range(0, len(message), _BLOCK))
            self._blocks[number] = [0, *accumulate(counts)]
        block = bisect_right(self._blocks[number], index) - 1
        start = block * _BLOCK
        return start + _unsqueezed(message[start : start + _BLOCK], index - self._blocks[number][block])


def excerpt(message: str, focus: int = 0) -> str:
    """Short enough to read. Each layer puts its own words before a reason, so the end of a message is always kept."""
    start = (
        0 if focus < _SHOWN // 2 or len(message) <= 2 * _SHOWN else message.find(" ", focus - 100, focus) + 1 or focus
    )
    # The exception is the Python backend's reason. Of the stack after it, one frame is enough.
    stack = _PYTHON_STACK.search(message, focus, focus + 10 * _SHOWN) if len(message) > _SHOWN else None
    end = stack.end() if stack else len(message)
    if end - start > 2 * _SHOWN:
        parts = [message[start : start + _SHOWN], _GAP, message[end - _SHOWN : end]]
    else:
        parts = [message[start:end]]
    return " ".join([_GAP] * (start > 0) + parts + [_GAP] * (end < len(message)))


def squeezed(message: str) -> str:
    # Only ASCII is lowered, since other letters can change in length.
    return message.replace(" ", "").encode(errors="replace").lower().decode()


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.VERBOSE)


def _unsqueezed(message: str, index: int) -> int:
    """Where the character with this index among those that aren't spaces is."""
    position, spaces = index, message.count(" ", 0, index + 1)
    while spaces:
        position, spaces = position + spaces, message.count(" ", position + 1, position + spaces + 1)
    return position

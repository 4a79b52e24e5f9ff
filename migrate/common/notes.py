"""What a result has to tell its user, and how much that matters. The code that makes a note decides.

A plain string is always printed, so a note is held back only where someone has marked it as `routine`.
"""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import PlainSerializer, WrapValidator

from migrate.common.text import listing

Importance = Literal["action", "warning", "routine"]


class Note(str):
    """Its text is complete, and is what `--json` prints."""

    importance: Importance = "warning"
    subject = ""
    """The model, version or table that it is about, if the same may be said of others."""
    topic = ""
    """What is said, without the subject. Notes with the same topic are printed as one."""

    @classmethod
    def of(cls, text: str, importance: Importance | None = None, subject: str = "", topic: str = "") -> "Note":
        note, was = cls(text), text if isinstance(text, Note) else cls
        note.importance, note.subject, note.topic = (
            importance or was.importance,
            subject or was.subject,
            topic or was.topic,
        )
        return note

    def with_replaced(self, old: str, new: str) -> "Note":
        """`replace` would give a plain string, with no importance."""
        text, subject, topic = (part.replace(old, new) for part in (self, self.subject, self.topic))
        return Note.of(text, self.importance, subject, topic)


Notes = tuple[
    Annotated[
        str,
        WrapValidator(lambda given, as_text: given if isinstance(given, Note) else as_text(given)),
        PlainSerializer(str, return_type=str),
    ],
    ...,
]
"""For a result's field, since Pydantic would make plain strings of them."""


def action(text: str) -> Note:
    """The user has something to do or to check before trusting the model. It is printed first."""
    return Note.of(text, "action")


def routine(text: str) -> Note:
    """Printed only with --verbose. Never for anything that could mean a wrong prediction or lost data."""
    return Note.of(text, "routine")


def about(subject: str, note: str, joint: str = ": ") -> Note:
    """Put the subject in front."""
    inner = Note.of(note)
    whole = f"{inner.subject} of {subject}" if inner.subject else subject
    return Note.of(f"{subject}{joint}{note}", inner.importance, whole, inner.topic or str(note))


def said_of(subject: str, text: str) -> Note:
    """For a text that names its subject itself."""
    return Note.of(text, subject=subject, topic=text.replace(subject, "", 1))


def merged(notes: Iterable[Note]) -> dict[str, Note]:
    """One note for each topic, under the text of the first."""
    groups: dict[tuple[Importance, bool, str], list[Note]] = {}
    for note in dict.fromkeys(notes):
        groups.setdefault((note.importance, bool(note.subject), note.topic or note), []).append(note)
    return {
        first: Note.of(
            f"{first} The same goes for {listing((each.subject for each in rest), len(rest))}.", first.importance
        )
        if rest
        else first
        for first, *rest in groups.values()
    }

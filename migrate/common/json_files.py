"""JSON as people really have it: any Unicode encoding, comments and trailing commas."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

import rapidjson

from migrate.common.text import size
from migrate.errors import InputError, os_errors_as

MAX_BYTES = 16_000_000
MAX_NESTING = 64


def read_text(path: Path) -> str:
    with os_errors_as(InputError, "read a file"):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {size(MAX_BYTES)}, the limit for a graph or configuration file.")
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = codecs.decode(data[: error.start], encoding, "ignore").count("\n") + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    text = re.sub(r"\r\n?", "\n", read_text(path)).rstrip("\x1a") + "\n"
    too_deep = InputError(f"{path} is nested more than {MAX_NESTING} levels deep, which is the limit.")
    try:
        document = _Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except RecursionError:
        raise too_deep from None
    except _RepeatedKeyError as error:
        raise InputError(f"{path} sets {error} twice in one object, to different values. Keep one.") from None
    except ValueError as error:
        raise InputError(_located(path, text, str(error))) from None
    if "\0" in text:
        # The parser takes a NUL for the end of the file.
        line = text[: text.index("\0")].count("\n") + 1
        raise InputError(f"{path} is not valid JSON: line {line} holds a NUL character.")
    if _nesting(document) > MAX_NESTING:
        raise too_deep
    return document


class _RepeatedKeyError(Exception):
    pass


class _Decoder(rapidjson.Decoder):
    def start_object(self) -> Any:
        return []

    def end_object(self, pairs: Any) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for key, value in pairs:
            if key in merged and merged[key] != value:
                raise _RepeatedKeyError(repr(key))
            merged[key] = value
        return merged


def _located(path: Path, text: str, message: str) -> str:
    found = re.match(r"Parse error at offset (\d+): (.*)", message)
    if not found:
        return f"{path} is not valid JSON: {message}"
    lines = text.rstrip("\n").encode()[: int(found[1])].decode(errors="ignore").split("\n")
    return f"{path} is not valid JSON: line {len(lines)}, column {len(lines[-1]) + 1}: {found[2]}"


def _nesting(document: Any) -> int:
    depth, level = 0, [document]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth

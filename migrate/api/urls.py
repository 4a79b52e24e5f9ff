"""Lets a public function take object storage's URLs, and has its result and its errors speak of them."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pydantic import BaseModel

from migrate.common.notes import Note
from migrate.common.object_paths import ObjectPath
from migrate.common.paths import check_output_folder, in_storage
from migrate.errors import InputError, MigrateError

_READ = ("source", "graph", "dense", "sparse", "ntp", "data", "hot_keys", "inputs", "expected")
"""Arguments that are read where they are."""

P = ParamSpec("P")
R = TypeVar("R")


def takes_urls(
    *, reads: str | None = None, changes: str | None = None, saves: str | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """These name the arguments for a repository that it `reads` or `changes`, and for a file that it `saves`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*positional: P.args, **named: P.kwargs) -> R:
            given = inspect.signature(function).bind(*positional, **named).arguments
            given |= {name: _located(given[name]) for name in _READ if name in given}
            remote = {name: url for name in (reads, changes, saves) if name and (url := in_storage(given.get(name)))}
            run: Callable[..., R] = function
            return _through_scratch(run, given, remote, changes, saves) if remote else run(**given)

        return call

    return decorate


def _located(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(map(in_storage, value)):
        return [in_storage(each) or each for each in value]
    return in_storage(value) or value


def _through_scratch(
    function: Callable[..., R],
    given: dict[str, Any],
    remote: dict[str, ObjectPath],
    changes: str | None,
    saves: str | None,
) -> R:
    from migrate.repository.bucket.working_copy import scratch_folder, working_copy
    from migrate.repository.staging import check_output

    if changes == "output" and changes in remote:
        check_output_folder(remote[changes], "--output")
    if changes in remote:
        check_output(remote[changes], *(path for path in [given.get("source")] if isinstance(path, ObjectPath)))
    if saves in remote:
        _check_saving(remote[saves], str(given[saves]), given.get("inputs"))
    with ExitStack() as held:
        scratch = held.enter_context(scratch_folder())
        local = {name: scratch / name / (url.name if name == saves else name) for name, url in remote.items()}
        urls = {str(local[name]): url for name, url in remote.items()}
        try:
            with ExitStack() as copies:
                for name, path in local.items():
                    (path.parent if name == saves else path).mkdir(parents=True)
                    if name != saves:
                        copies.enter_context(working_copy(remote[name], path, writes=name == changes))
                result = function(**given | local)
        except MigrateError as error:
            error.args = _reworded(error.args, urls)
            vars(error).update(_reworded(vars(error), urls))
            raise
        if saves in remote:
            remote[saves].store.upload(local[saves], remote[saves].key)
    reworded: R = _reworded(result, urls)
    return reworded


def _check_saving(target: ObjectPath, text: str, inputs: object) -> None:
    if text.endswith("/") or target.is_dir():
        raise InputError(f"--output {target} names a folder, but one file is written. Give the file's name.")
    if isinstance(inputs, ObjectPath) and target.is_relative_to(inputs):
        raise InputError(f"--output {target} would overwrite the inputs, or become one of them.")


def _reworded(value: Any, urls: dict[str, ObjectPath]) -> Any:
    if isinstance(value, BaseModel):
        return value.model_copy(update=_reworded(vars(value), urls))
    if type(value) is dict:
        return {name: _reworded(each, urls) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_reworded(each, urls) for each in value)
    for local, url in urls.items():
        if isinstance(value, Note):
            value = value.with_replaced(local, str(url))
        elif isinstance(value, str):
            value = value.replace(local, str(url))
        elif isinstance(value, Path) and value.is_relative_to(local):
            return url / value.relative_to(local)
    return value

"""Models whose backend is gone, doesn't fit the server, or can't import its code."""

from collections.abc import Iterator

from migrate.common.reports import command_line
from migrate.diagnosis import advice
from migrate.diagnosis.case import Case
from migrate.diagnosis.findings import Problem
from migrate.diagnosis.log import Hit
from migrate.diagnosis.releases import Api, releases_with
from migrate.diagnosis.rules.base import Rules
from migrate.diagnosis.rules.known_messages import BACKEND_MODULE, OWN_MODULE
from migrate.triton.models import BACKEND_BY_PLATFORM
from migrate.triton.python_imports import hugectr_import

rules = Rules()

# Merlin warns of each framework that it can't import, "due to an error", and carries on.
_NO_MODULE = (
    rf"no module named (?<!duetoanerror:nomodulenamed) ['\"`] (?!{OWN_MODULE}|{BACKEND_MODULE})"
    r"(?P<module>[\w.]{1,200})['\"`]"
)
_SERVER_API = r"triton tritonbackend api version: (?P<server>\d{1,2}\.\d{1,2})"
_BACKEND_API = r"'(?P<backend>[^']{1,80})' tritonbackend api version: (?P<api>\d{1,2}\.\d{1,2})"
_BUILD_TAGS = ("TRITON_COMMON_REPO_TAG", "TRITON_CORE_REPO_TAG", "TRITON_BACKEND_REPO_TAG")


@rules.add("hugectr-backend", "error")
def hugectr_backend(case: Case) -> Iterator[Problem]:
    for model in case.models:
        if model.backend == "hugectr":
            yield Problem(model.name, advice.NEEDS_HUGECTR, advice.CONVERT, advice.convert_command(case))


@rules.add("hps-with-hugectr-inputs", "error")
def hps_with_hugectr_inputs(case: Case) -> Iterator[Problem]:
    for model in case.models:
        if model.backend == "hps" and model.takes_legacy_inputs:
            yield Problem(model.name, advice.OLD_INPUTS_ON_HPS, advice.CONVERT, advice.convert_command(case))


@rules.add("backend-api-version", "error")
def backend_api_version(case: Case) -> Iterator[Problem]:
    for hit in case.log.find(rf"{_SERVER_API} does not support {_BACKEND_API}"):
        yield _api_problem(case, hit, _api(hit, "server"), hit)
    # Every backend logs both versions as it starts, those that fit too.
    served = list(case.log.find(_SERVER_API))

    def server_at(hit: Hit) -> Api | None:
        before = [each for each in served if each.position <= hit.position] or served[:1]
        return _api(before[-1], "server") if before else None

    misfits = [hit for hit in case.log.find(_BACKEND_API) if not _fits(_api(hit, "api"), server_at(hit))]
    for hit in case.log.find(r"backend api version does not support this backend"):
        before = [each for each in misfits if each.position < hit.position] or misfits[:1]
        yield _api_problem(case, hit, server_at(hit), before[-1] if before else None)
    for hit in misfits if served else ():
        yield _api_problem(case, hit, server_at(hit), hit)


@rules.add("platform-as-backend", "error")
def platform_as_backend(case: Case) -> Iterator[Problem]:
    for model in case.models:
        if (backend := BACKEND_BY_PLATFORM.get(model.backend, model.backend)) != model.backend:
            names = {"platform": model.backend, "backend": backend}
            yield Problem(
                model.name, advice.PLATFORM_AS_BACKEND.format(**names), advice.NAME_THE_BACKEND.format(**names)
            )


@rules.add("python-imports-hugectr", "error")
def python_imports_hugectr(case: Case) -> Iterator[Problem]:
    fix = (
        "Don't install hugectr. If the file is the training script, which Merlin's example also names model.py, put "
        "back the model.py that NVTabular exported. If it runs the network, replace it with a converted model."
    )
    for model in case.models:
        for folder in model.served.values() if model.backend == "python" else ():
            if cause := hugectr_import(model.model_file(folder)):
                yield Problem(model.name, cause, fix)
    for hit in case.log.find(_NO_MODULE, r"no module named (?P<module>hugectr)(?![2_])"):
        if _package(hit) == "hugectr":
            cause = "A Python model imports hugectr, which this server doesn't have."
            yield Problem(hit.model or _traceback_model(hit), cause, fix, evidence=hit.quote)


@rules.add("python-module-missing", "error")
def python_module_missing(case: Case) -> Iterator[Problem]:
    for hit in case.log.find(_NO_MODULE):
        model, before = hit.model or _traceback_model(hit), hit.before.replace(" ", "")
        # A client's traceback has the same words.
        from_server = before.endswith("Error:") and (hit.has_header or "UNAVAILABLE:" in before or "stub" in before)
        if (package := _package(hit)) != "hugectr" and (model or from_server):
            what = "hps-migrate" if package == "migrate" else "the package that provides it"
            subject = "Its code" if model else "A Python model"
            cause = f"{subject} imports {hit.word('module')}, which the server's Python doesn't have."
            fix = f"Install {what} for the first python3 on the server's PATH, or in the model's EXECUTION_ENV_PATH."
            # Python names the first part of the path that it can't find.
            if package != hit.word("module"):
                cause += f" It does find {package}, which may be another version than the model was made with."
                fix = f"Give the server the version of {package} that the model was made with, or export it again."
            yield Problem(model, cause, fix, evidence=hit.quote)


def _api(hit: Hit, group: str) -> Api:
    major, minor = hit.word(group).split(".")
    return int(major), int(minor)


def _fits(backend: Api, server: Api | None) -> bool:
    return server is not None and backend[0] == server[0] and backend[1] <= server[1]


def _api_problem(case: Case, hit: Hit, server: Api | None, backend: Hit | None) -> Problem:
    name = backend.word("backend") if backend else None
    cause = "The backend was built against a newer Triton than the server."
    if server:
        cause += f" The server has backend API {_described(server)}."
    if backend:
        cause += f" The {name} backend needs {_described(_api(backend, 'api'))}."

    known = releases_with(server) if server else None
    # Where the log doesn't name the release, the oldest with this API gives a backend that fits them all.
    fitting = case.release and (not known or known[0] <= case.release <= known[1])
    release = case.release if fitting else known[0] if known else None
    build = command_line("cmake", *(f"-D{tag}=r{release or 'YY.MM'}" for tag in _BUILD_TAGS), "..")
    how = "again, in a clean folder, with the server's release in all three tags"
    how += "" if release else " (rYY.MM, as in its image's name)"
    if name in ("hps", "hugectr"):
        fix = f"{advice.CONVERT_INSTEAD} Only if you need this backend itself, build it {how}: {build}"
        return Problem(hit.model, cause, fix, advice.convert_command(case), hit.quote)
    return Problem(hit.model, cause, f"Build the backend {how}. They default to main.", build, hit.quote)


def _described(api: Api) -> str:
    first, last = releases_with(api) or (None, None)
    releases = "no release on record" if first is None else f"Triton {first}" + (f" to {last}" * (last != first))
    return f"{api[0]}.{api[1]} ({releases})"


def _package(hit: Hit) -> str:
    return hit.word("module").split(".")[0]


def _traceback_model(hit: Hit) -> str | None:
    parts = hit.rest.replace(" ", "").split("/")
    names = (parts[at - 2] for at in range(2, len(parts)) if parts[at - 1].isdigit() and ".py(" in parts[at])
    return next(names, None)

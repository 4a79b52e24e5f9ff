import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import migrate
from migrate.diagnosis import pasted_text
from migrate.diagnosis.case import Case
from migrate.diagnosis.examination import examine
from migrate.diagnosis.log import Log
from migrate.diagnosis.releases import release_of, tensorrt_of
from tests.diagnosis import logs
from tests.diagnosis.logs import FAILING, HEALTHY, failure, glog
from tests.diagnosis.pastes import PASTES
from tests.diagnosis.repositories import found
from tests.support.cases import cli, cli_process


def findings(text):
    return examine(Case(Log(pasted_text.messages(text)), cores=2))


def named(text):
    return [(finding.rule, finding.model) for finding in findings(text)]


@pytest.mark.parametrize("paste", PASTES)
def test_each_failure_is_found_however_it_was_pasted(paste):
    changed = [each for each in FAILING if paste == "as it is" or PASTES[paste](each[2]) != each[2]]
    assert [named(PASTES[paste](text)) for _, _, text in changed] == [[(rule, model)] for rule, model, _ in changed]


@pytest.mark.parametrize("paste", PASTES)
def test_a_healthy_log_gives_nothing(paste):
    assert named(PASTES[paste](HEALTHY)) == []


@pytest.mark.parametrize("paste", PASTES)
def test_api_mismatch_names_releases_and_tags(paste):
    (finding,) = findings(PASTES[paste](logs.API_MISMATCH))
    assert "API 1.13 (Triton 23.06 to 23.07)" in finding.cause
    assert "The hps backend needs 1.16 (Triton 23.09 to 23.11)" in finding.cause
    assert [word.split("=")[1] for word in finding.fix.split() if "_REPO_TAG=" in word] == ["r23.06"] * 3
    assert finding.fix.startswith("To serve a HugeCTR model, convert it")
    assert finding.command.startswith("hps-migrate convert")


def test_api_mismatch_takes_the_release_from_the_log():
    (finding,) = findings(logs.API_MISMATCH.replace("hps", "fil") + logs.server_version("2.36.0"))
    assert "-DTRITON_CORE_REPO_TAG=r23.07" in finding.command


def test_a_message_quoted_before_the_log_is_not_blamed_on_the_first_failure():
    prose = "I get 'backend API version does not support this backend' and 'generated on an incompatible device'\n"
    gpu = logs.tensorrt("generated on an incompatible device, expecting compute 8.9 got compute 8.0")
    api, engine, other = findings(prose + failure("Internal: no", "a") + logs.API_MISMATCH.replace("ranker", "b") + gpu)
    assert [each.model for each in (api, engine, other)] == ["b", "ranker", "a"]
    assert "needs 1.16" in api.cause
    assert "capability 8.0" in engine.cause


def test_two_versions_that_do_not_fit_are_enough():
    assert named(logs.api_versions("hps", "1.13", "1.15")) == [("backend-api-version", None)]


def test_unknown_versions_are_not_guessed():
    (finding,) = findings(logs.API_MISMATCH.replace("1.16", "1.45").replace("1.13", "1.44"))
    assert finding.cause.count("no release on record") == 2
    assert "rYY.MM" in finding.fix
    assert (release_of("2.99.0"), tensorrt_of("24.10")) == (None, None)


def test_releases_of_server_versions():
    versions = "2.25.0", "2.35.0", "2.51.0", "2.59.0", "2.59.1", "2.60.0", "2.72.0"
    assert [release_of(each) for each in versions] == ["22.08", "23.06", "24.10", "25.06", "25.07", "25.08", "26.08"]


def test_the_cause_comes_before_the_ensemble_that_was_logged_first():
    depends = "ensemble 'flow' depends on 'prep' which has no loaded version. Model 'prep' loading failed with error: "
    text = glog(f"Invalid argument: {depends}version 1 is at UNAVAILABLE state: {logs.NO_HUGECTR}")
    assert named(text) == [("python-imports-hugectr", "prep"), ("ensemble-step-failed", "flow")]


@pytest.mark.parametrize("paste", ["as it is", "wrapped within words", "compose", "wrapped and quoted"])
def test_the_status_table_alone_is_enough(paste):
    table = """
+-----------+---------+------------------------------------------------------------------+
| Model     | Version | Status                                                           |
+-----------+---------+------------------------------------------------------------------+
| click_ran | 3       | UNAVAILABLE: Unsupported: Triton backend API version does not su |
| ker       |         | pport this backend                                               |
| prep      | 1       | UNAVAILABLE: Internal: ModuleNotFoundError: No module named 'hug |
|           |         | ectr'                                                            |
| tokens    | 1       | READY                                                            |
+-----------+---------+------------------------------------------------------------------+
"""
    assert named(PASTES[paste](table)) == [("backend-api-version", "click_ranker"), ("python-imports-hugectr", "prep")]


def test_a_full_queue_is_named_before_the_profiler_that_it_stopped():
    text = logs.analyzer(
        "Profiling r_config_0: client batch size=1, concurrency=48", "perf_analyzer took very long to exit"
    )
    first, *others = findings(text + "[1,0]<stderr>:Thread [3] had error: Exceeds maximum queue size\n" * 5000)
    assert (first.rule, [each.rule for each in others]) == (
        "queue-full",
        ["profiler-requests-failed", "profiler-no-output"],
    )
    assert "48" in first.cause


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "gzip"])
def test_encodings(tmp_path, encoding):
    text = "\u00e9chec:\r\n" + logs.API_MISMATCH
    (tmp_path / "log").write_bytes(gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding))
    assert found(migrate.doctor(log=tmp_path / "log")) == [("backend-api-version", "ranker")]


def test_both_ends_of_a_long_log_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(pasted_text, "END_BYTES", 4096)
    text = logs.API_MISMATCH + glog("noise", level="I") * 1001 + failure(logs.NO_HUGECTR, "prep")
    (tmp_path / "log").write_text(text, encoding="utf-16")
    result = migrate.doctor(log=tmp_path / "log")
    assert [model for _, model in found(result)] == ["ranker", "prep"]
    assert "first and last" in result.notes[0]


def test_standard_input_and_json():
    result = cli_process("doctor", "--log", "-", "--json", input=logs.API_MISMATCH)
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.returncode, finding["rule"], finding["severity"]) == (1, "backend-api-version", "error")


def test_half_a_character_does_not_break_the_json():
    (finding,) = findings(json.dumps({"log": failure("Internal: \ud83d")}))
    assert finding.to_dict()["evidence"].endswith("\\ud83d")


def test_a_log_cannot_drive_the_terminal(tmp_path):
    (tmp_path / "log").write_text(failure("Internal: \x1b]0;title\x07 oops, and a good deal more text"))
    result = cli("doctor", "--log", tmp_path / "log")
    assert "oops" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b" \n", "2>&1"),
        (bytes(range(1, 256)) * 9, "not a text"),
        (gzip.compress(b"a")[:-6], "gzip"),
    ],
    ids=["missing", "empty", "binary", "cut short"],
)
def test_unusable_logs(tmp_path, content, words):
    if content is not None:
        (tmp_path / "log").write_bytes(content)
    result = cli("doctor", "--log", tmp_path / "log")
    assert result.exit_code == 2
    assert words in result.stderr


_PIECES = [piece for _, _, text in FAILING for piece in (text, text[: len(text) * 2 // 3], text[len(text) // 2 :])]


@given(
    st.lists(
        st.sampled_from([*_PIECES, "|", "\n", "| a | 1 | UNAVAILABLE: ", "\u0130"]) | st.text(max_size=5), max_size=8
    )
)
def test_any_mixture_is_diagnosed_without_an_exception(pieces):
    assert all(finding.cause and finding.fix for finding in findings("".join(pieces)))


@pytest.mark.parametrize(
    "unit",
    [
        "\\",
        "\\r",
        "\nValueError: a",
        "Assertion ",
        "1# ",
        "importerror: ",
        "\nFailed to a",
        "| a |-",
        "&#99999",
        "9",
        "> ",
        "\n| | | more of the reason, and more |",
    ],
    ids=lambda unit: repr(unit[:4]),
)
def test_a_long_run_of_anything_hides_no_failure(unit):
    """At this length, a pattern that takes quadratic time would not finish."""
    text = "| a | 1 | UNAVAILABLE: x &#" + unit * (400_000 // len(unit)) + "\n" + logs.API_MISMATCH
    assert ("backend-api-version", "ranker") in named(text)


def test_names_are_read_from_anywhere_in_one_long_line():
    text = "".join(f"{'some words ' * 97}failed to load 'm{number}' version 1: no. " for number in range(1500))
    assert named(text) == [("load-failed", f"m{number}") for number in range(1500)]


@pytest.mark.parametrize("digits", ["9" * 5000, "9 " * 5000], ids=["whole", "wrapped"])
def test_a_number_of_any_length(digits):
    # The version in a failure to load is the same number to every rule, so once is enough for it.
    found = {message for _, _, text in FAILING for message in pasted_text.messages(text)}
    for message in {each.replace("' version 1:", "',") for each in found} | {failure("no")}:
        if re.search(r"\d", message):
            assert all(finding.cause for finding in findings(re.sub(r"\d+", digits, message)))

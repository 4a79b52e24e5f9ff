"""The table's rows, and the errors that it leaves to be quoted."""

import re

import pytest

import migrate
from migrate.diagnosis.log import Log
from migrate.diagnosis.pasted_text import messages
from migrate.diagnosis.rules import RULES
from migrate.diagnosis.rules.known_messages import KNOWN_MESSAGES
from tests.diagnosis.logs import EXPLAINED, FAILING, GPU_SEEN, HEALTHY, NO_DRIVER, WITHOUT_GPU, failure, glog, instance
from tests.diagnosis.test_logs import findings, named
from tests.support.cases import cli
from tests.support.environment import PROJECT, shared

UNKNOWN_ERRORS = [
    glog("the widget is loose"),
    glog("the widget is loose", level="F"),
    glog("Failed to process the request(s), message: KeyError: 'widget'", level="I"),
    "2025-03-14T09:26:53Z E 7 server.cc:1] the widget is loose\n",
    "2025-03-14 09:26:53.589 [E:onnxruntime:, run.cc:5 Run] the widget is loose\n",
    "2025-03-14 09:26:53,589 - ERROR - pytriton: the widget is loose\n",
    "[03/14/2025-09:26:53] [E] [TRT] the widget is loose\n",
    "[Model Analyzer] ERROR: the widget is loose\n",
    "error: the widget is loose\n",
    "UNAVAILABLE: Internal: the widget is loose\n",
    '{"error":"the widget is loose"}\n',
    "[StatusCode.INTERNAL] the widget is loose\n",
    'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: the widget is loose\n',
    'Traceback (most recent call last):\n  File "widget.py", line 1\n',
    "terminate called after throwing an instance of 'std::logic_error'\n  what():  the widget is loose\n",
    "trtexec: unrecognized option '--widget'\n",
    "/opt/entry.sh: line 9: widget: unbound variable\n",
    "sh: 1: widget: not found\n",
    "cat: /m/widget: No such file or directory\n",
    "[2025-03-14 09:26:53][error][a.cpp:3] the widget is loose\n",
    "a.cc:3] Check failed: widget != nullptr\n",
    "widget-5d 0/1 CrashLoopBackOff 7\n",
    "3f2a widget Exited (137) 2 minutes ago\n",
    "rpc error: code = Internal desc = the widget is loose\n",
    "start.sh: line 3:    41 Killed    tritonserver --id widget\n",
]


def test_every_row_has_a_log_and_its_rules_severity():
    log = Log(messages("".join(glog("", level="I") + text for _, _, text in FAILING)))
    severities = {rule.id: rule.severity for rule in RULES}
    assert [row.cause for row in KNOWN_MESSAGES if not log.first(*row.patterns)] == []
    assert all(row.severity == severities[row.rule] for row in KNOWN_MESSAGES)
    assert len(severities) == len(RULES)


def test_each_pattern_has_the_groups_that_its_texts_name():
    for row in KNOWN_MESSAGES:
        for pattern in row.patterns:
            assert set(re.findall(r"{(\w+)}", row.cause + row.fix)) <= set(re.compile(pattern, re.VERBOSE).groupindex)


@pytest.mark.parametrize(("words", "rule", "model", "text"), EXPLAINED, ids=[each[1] for each in EXPLAINED])
def test_the_finding_has_the_logs_own_facts(words, rule, model, text):
    (finding,) = findings(HEALTHY + text)
    assert (finding.rule, finding.model) == (rule, model)
    assert words in f"{finding.cause} {finding.fix}"


@pytest.mark.parametrize("before", ["", WITHOUT_GPU, HEALTHY, glog("CudaDriverHelper has not been initialized.")])
@pytest.mark.parametrize("error", UNKNOWN_ERRORS)
def test_an_unknown_error_is_quoted_wherever_it_stands(before, error):
    (finding,) = findings(before + error + WITHOUT_GPU)
    assert (finding.rule, finding.severity) == ("log-error", "error")
    assert "widget" in finding.evidence


def test_a_known_error_does_not_hide_an_unknown_one():
    text = glog("Socket '0.0.0.0:8000' already in use", "the widget is loose")
    assert named(text) == [("port-in-use", None), ("log-error", None)]


def test_tensorrts_reason_is_quoted_where_no_rule_knows_it():
    text = glog("Error Code 1: Myelin (the widget is loose)") + failure("Internal: unable to create TensorRT engine")
    assert named(text) == [("load-failed", "ranker"), ("log-error", None)]


def test_a_remark_does_not_hide_tensorrts_error():
    text = GPU_SEEN + instance("ranker_0", "CPU") + glog("Error Code 1: Myelin (the widget is loose)")
    assert named(text) == [("log-error", None), ("gpu-unused", None)]


def test_general_words_count_only_in_an_error_that_nothing_else_explains():
    shared_memory = "Internal: Failed to increase the shared memory pool size. Error: No space left on device"
    assert named(failure(shared_memory)) == [("shared-memory-full", "ranker")]
    assert named(glog("the trace is off: Permission denied", level="W") + "Will it say too many open files?\n") == []


def test_repeats_are_quoted_once_and_the_rest_is_counted():
    assert len(findings(glog(*(f"request {number} has failed" for number in range(300))))) == 1
    *others, last = findings(glog(*(f"widget {letter} is loose" for letter in "abcdefgh")))
    assert (len(others), last.cause[-9:]) == (4, "3 others.")


def test_a_failure_after_many_replaced_versions():
    assert named(failure("unloaded", "a") * 300 + failure("Internal: no")) == [("load-failed", "ranker")]


@pytest.mark.parametrize("report", [glog, failure])
def test_a_long_message_keeps_both_ends(report):
    (finding,) = findings(report(f"Internal: first {'void Load(const Path&) ' * 200} the real reason"))
    assert "Internal: first" in finding.evidence
    assert finding.evidence.endswith("the real reason")
    assert len(finding.evidence) < 1000


def test_a_python_stack_does_not_push_its_exception_out():
    stack = "\n\nAt:\n  /m/ranker/1/model.py(4): <module>\n" + "  <frozen importlib._bootstrap>(7): _load\n" * 40
    (finding,) = findings(failure(f"Internal: KeyError: {'a ' * 500} the real reason{stack}"))
    assert finding.evidence.endswith("the real reason At: /m/ranker/1/model.py(4): <module> ...")


@pytest.mark.parametrize("words", ["CUDA error: out of memory, trying a smaller one", f"no peers: {NO_DRIVER}"])
def test_a_warning_is_no_error(words):
    assert named(glog(words, level="W")) == []


def test_a_clients_missing_module_is_not_blamed_on_the_server():
    assert named("ModuleNotFoundError: No module named 'tritonclient'\n") == [("log-error", None)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Successfully read data for 1 stream\nThread [0] had error: bad size\n", "Check --shape"),
        ("Thread [0] had error: inference request batch-size must be <= 8 for 'm'\n", "See request-too-large"),
        ("Failed to maintain requested inference load.\n", "gives no reason. Check that the server is still up"),
        ("perf_analyzer --input-data a.json\nperf_analyzer took very long to exit\n", "gives no reason"),
    ],
)
def test_random_inputs_are_mentioned_only_where_they_may_have_been_sent(text, words):
    last = findings(text)[-1]
    assert words in f"{last.cause} {last.fix}"
    assert "random" not in last.cause + last.fix


@pytest.mark.parametrize(
    ("case", "rule", "words"),
    [
        ("backend-undefined-symbol", "library-mismatch", "hps-migrate convert"),
        ("bare-unavailable-status", "config-against-model", "[1,31]"),
        ("binding-dimension", "config-against-model", "outside the engine's profile"),
        ("driver-too-old", "driver-too-old", "470.10, is too old"),
        ("gpu-out-of-memory", "gpu-out-of-memory", "--gpu-cache"),
        ("hugectr-runtime-error", "log-error", "capacity_in_set"),
        ("instance-datatype", "config-against-model", "as INT64, and config.pbtxt says INT32"),
        ("module-named-model", "python-model-unreadable", "own model.py"),
        ("platform-as-backend", "platform-as-backend", 'backend is "tensorrt"'),
        ("plugin-undefined-symbol", "library-mismatch", "built against other libraries"),
        ("port-in-use", "port-in-use", "Port 7001"),
        ("profiler-had-input-data", "profiler-requests-failed", "Check --shape"),
        ("profiler-no-reason", "profiler-requests-failed", "still up"),
        ("profiler-rate", "profiler-rate", "load generator"),
        ("reason-cut-off", "onnx-too-new", "max supported IR version: 10"),
        ("repository-path-too-deep", "repository-path", "its parent"),
        ("request-datatype", "request-type", "as INT32, and the model takes INT64"),
        ("request-outside-profile", "request-outside-profile", "1 to 8"),
        ("shm-exhausted", "shared-memory-full", "/dev/shm"),
        ("stub-module-missing", "python-module-missing", "imports yaml"),
    ],
)
def test_the_shared_faults(case, rule, words):
    result = migrate.doctor(log=shared("faults", f"doctor-{case}", "triton.log"))
    assert [each.rule for each in result.findings] == [rule]
    assert words in " ".join(str(result).split())


def test_the_manual_shows_what_doctor_prints(tmp_path, monkeypatch):
    page = (PROJECT / "docs/troubleshooting.md").read_text()
    log, printed = re.findall(r"```text\n(.*?)```", page, re.S)[:2]
    (tmp_path / "triton.log").write_text(log)
    monkeypatch.chdir(tmp_path)
    assert cli("doctor", "--log", "triton.log").stdout.split() == printed.split()

"""How a script is run, and what comes of each way it can end."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import migrate
from migrate.errors import InputError
from migrate.sources.hugectr.capture import record_script
from tests.sources.hugectr.capture.scripts import FIRST_LINE, SAVE, width, write
from tests.support.environment import PROJECT

SPAWN = """
import subprocess, sys, time, os
sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
with open(sys.argv[1] + ".draft", "w") as file:
    file.write(f"{os.getpid()} {sleeper.pid}")
os.rename(sys.argv[1] + ".draft", sys.argv[1])
"""


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def all_ended(pid_file):
    def ended(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
        except OSError:
            return True

    return eventually(lambda: all(map(ended, pid_file.read_text().split())))


def test_arguments_and_nodes(record):
    body = """
        import argparse
        from mpi4py import MPI
        parser = argparse.ArgumentParser()
        parser.add_argument("--width", type=int)
        comm = MPI.COMM_WORLD
        comm.Barrier()
        assert comm.Get_rank() == 0 and comm.allreduce(2) == 6 and comm.allgather("x") == ["x"] * 3
        if __name__ == "__main__":
            start(); finish(width=comm.bcast(parser.parse_args().width) * comm.Get_size())"""
    assert width(record(body, "--width", "5", nodes=3)) == 15


def test_loggers_and_tools_do_nothing(record):
    body = """
        import hugectr2onnx
        import mlperf_logging.mllog.constants as constants
        from hugectr.inference import CreateInferenceSession
        from hugectr.tools import DataGenerator
        from mlperf_common.frameworks.hugectr import HCTRCommunicationHandler
        from mlperf_common.logging import MLLoggerWrapper
        from mlperf_logging import mllog

        class Logger(MLLoggerWrapper):
            pass

        assert HCTRCommunicationHandler().global_rank() == 0
        Logger(HCTRCommunicationHandler(), value=None).start(key=mllog.constants.INIT_START)
        DataGenerator(hugectr.tools.DataGeneratorParams(num_slot=3)).generate()
        start({"model_name": constants.DLRM_DCNv2}); finish()
        hugectr2onnx.converter.convert("m.onnx")
        model.save_params_to_files("m")"""
    recording = record(body)
    assert (recording.graph["model_name"], recording.warnings) == ("dlrm_dcnv2", ())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("\n\nx = 0\n1 / x", f"train.py, line {FIRST_LINE + 1}: ZeroDivisionError: division by zero"),
        ("def (", f"train.py, line {FIRST_LINE}: SyntaxError"),
        ("import json; json.loads('{')", f"train.py, line {FIRST_LINE}: JSONDecodeError"),
        ("import no_such_package", "No module named 'no_such_package'. Install it"),
        ("input()", "EOFError"),
        ("pass", "without creating a hugectr.Model"),
        ("start()", "ends without compile()"),
        ("raise SystemExit('no GPU')", "it exited: no GPU"),
        ("import os; os._exit(3)", "exited with status 3"),
        ("import os; os.kill(os.getpid(), 9)", "ended by signal 9"),
        ("import argparse as a; p = a.ArgumentParser(); p.add_argument('size'); p.parse_args()", "required: size"),
        ("import threading; threading.Thread(target=lambda: 1 / 0).start()", "ZeroDivisionError"),
    ],
)
def test_no_graph(record, body, message):
    with pytest.raises(InputError) as raised:
        record(body)
    assert message in str(raised.value)
    assert "hps-migrate-capture" not in str(raised.value)


def test_unusable_requests(folder):
    (folder / "train.ipynb").write_text("{}")
    for script, options, message in [
        (folder / "absent.py", {}, "No such file"),
        (folder, {}, "not a regular file"),
        (folder / "train.ipynb", {}, "is not a notebook"),
        (write(folder, ""), {"nodes": 0}, "1 or more nodes"),
        (write(folder, ""), {"timeout": 0}, "more than 0 seconds"),
    ]:
        with pytest.raises(InputError, match=message):
            record_script(script, **options)


@pytest.mark.parametrize(
    ("ending", "reason"),
    [("open('/no/such/data')", "FileNotFoundError"), ("import os; os.kill(os.getpid(), 9)", "signal 9")],
)
def test_a_failure_after_compile_keeps_the_graph(record, ending, reason):
    recording = record(f"start(); finish(width=2)\n{ending}")
    assert width(recording) == 2
    assert reason in recording.warnings[0]
    assert recording.warnings[1].startswith("As far as it ran")


def test_the_time_limit_ends_every_process(record, tmp_path):
    with pytest.raises(InputError, match=r"train.py, line \d+: .* time limit of 2 seconds"):
        record(SPAWN + "time.sleep(60)", str(tmp_path / "pids"), timeout=2)
    assert all_ended(tmp_path / "pids")


def test_a_script_that_ignores_signals_after_compile(record):
    body = """
        import signal, sys
        start(); finish(width=2)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        while True:
            print("still here", file=sys.stderr)"""
    recording = record(body, timeout=2)
    assert width(recording) == 2
    assert "time limit" in recording.warnings[0]


def test_background_processes_end_with_the_script(record, tmp_path):
    record(SPAWN + "start(); finish()", str(tmp_path / "pids"))
    assert all_ended(tmp_path / "pids")


def test_the_script_ends_when_its_caller_is_killed(folder, tmp_path):
    pids = tmp_path / "pids"
    call = "import sys, pathlib, migrate.sources.hugectr.capture as r\n"
    call += "r.record_script(pathlib.Path(sys.argv[1]), sys.argv[2:])"
    command = [sys.executable, "-c", call, write(folder, SPAWN + "time.sleep(60)"), pids]
    with subprocess.Popen(command, cwd=PROJECT, env=os.environ | {"TMPDIR": str(tmp_path)}) as caller:
        assert eventually(pids.exists)
        caller.kill()
    assert all_ended(pids)


@pytest.mark.parametrize("runner", ["threading.Thread", "multiprocessing.get_context('fork').Process"])
def test_training_in_a_thread_or_process(record, runner):
    body = f"import threading, multiprocessing\n{runner}(target=lambda: (start(), finish(width=4))).start()"
    assert width(record(body)) == 4


@pytest.mark.parametrize(
    ("solver", "ending", "prefix", "saves"),
    [
        ({}, "", None, False),
        ({}, "model.fit(max_iter=100, snapshot=101, snapshot_prefix='a')", "a", False),
        ({}, "model.fit(max_iter=100, snapshot=0)", "", False),
        ({}, "model.fit(0, 100, 10, 10, 100, '/models/a')", "/models/a", True),
        ({"repeat_dataset": False}, "model.fit(num_epochs=1, snapshot_prefix='a')", "a", True),
        ({}, "model.fit(snapshot_prefix='a'); model.save_params_to_files('b', 3)", "b", True),
        ({}, "for i in range(99): model.save_params_to_files(str(i))", None, True),
    ],
)
def test_what_is_saved(record, solver, ending, prefix, saves):
    recording = record(f"start({solver}); embed(); finish()\n{ending}")
    assert recording.graph["solver"].get("snapshot_prefix") == prefix
    assert ["never saves its tables" in warning for warning in recording.warnings] == ([] if saves else [True])


def test_hybrid_tables_are_never_saved(record):
    assert "Hybrid" in record("start(); embed('HybridSparseEmbedding'); finish()" + SAVE).warnings[0]


def test_hand_written_loops_end(record):
    body = """
        start({"repeat_dataset": False}); finish()
        model.get_data_reader_train().set_source("a")
        rates = model.get_learning_rate_scheduler()
        auc = 0
        while auc < 0.8:
            while model.train():
                model.set_learning_rate(rates.get_next())
            while model.eval():
                pass
            auc = dict(model.get_eval_metrics())["AUC"]
            print(f"{model.get_current_loss():.3f}")
        model.save_params_to_files("m")"""
    assert record(body).warnings == ()
    assert "loop had not ended" in record("start(); finish()\nwhile True: model.train()").warnings[0]


def test_several_models(record):
    same = record("start(); finish()" + SAVE + "start(); finish()")
    assert same.warnings == ()
    one_saved = record("start(); finish(width=2)" + SAVE + "start(); finish(width=3)")
    assert width(one_saved) == 2
    assert "several models" in one_saved.warnings[0]
    with pytest.raises(InputError, match=re.escape("builds 2 models that differ")):
        record("start(); finish(width=2)" + SAVE + "start(); finish(width=3)" + SAVE)


@pytest.mark.parametrize(
    "body",
    [
        "import sys; sys.argv[1]",
        "import argparse as a; p = a.ArgumentParser(); p.add_argument('size'); p.parse_args()",
        "import argparse as a; p = a.ArgumentParser(); p.add_argument('--data'); p.parse_args().data + '/train'",
    ],
)
def test_a_script_that_lacks_its_arguments(record, body):
    with pytest.raises(InputError, match="-- ARGS"):
        record(body)


def test_a_data_generators_parameters_are_read_back(record):
    made = "made = hugectr.tools.DataGeneratorParams(hugectr.DataReaderType_t.Parquet, 2, slot_size_array=[8, 3, 5])\n"
    recording = record(made + "start(reader={'slot_size_array': made.slot_size_array}); finish(width=made.label_dim)")
    assert (recording.graph["layers"][0]["slot_size_array"], width(recording)) == ([8, 3, 5], 2)
    with pytest.raises(InputError, match=r"default of DataGeneratorParams\.num_files"):
        record(made + "start(); finish(width=made.num_files)")


@pytest.mark.parametrize("absolute", [False, True])
def test_a_saved_graph_is_read_back(record, folder, tmp_path, absolute):
    body = """
        import json, os, sys
        start(); finish(width=2); model.graph_to_json(sys.argv[1])
        assert os.path.exists(sys.argv[1]) and len(json.load(open(sys.argv[1]))["layers"]) == 3
        model = hugectr.Model(model._solver, model._reader, model._optimizer)
        model.construct_from_json(sys.argv[1], True); model.compile(); model.save_params_to_files("m")"""
    path = (tmp_path if absolute else folder) / "saved.json"
    recording = record(body, str(path) if absolute else path.name)
    assert (width(recording), recording.warnings, path.exists()) == (2, (), False)


def test_no_next_step_for_a_graph_that_convert_refuses(folder, tmp_path):
    script = write(folder, "start(); embed('HybridSparseEmbedding'); finish('emb')")
    shown = str(migrate.capture(script, tmp_path / "graph.json"))
    assert "convert will refuse it" in shown
    assert "Next" not in shown


@pytest.mark.parametrize(
    ("rows", "dump", "note"),
    [
        (10, "'out'", None),
        (-1, "'out'", "dynamic tables"),
        (10, "'out', ['other']", "wrong tables"),
        (10, None, "never"),
    ],
)
def test_no_next_step_where_what_the_script_saves_is_of_no_use(folder, tmp_path, rows, dump, note):
    body = f"""
lookups = start_collection()
lookups.embedding_lookup([table("t", rows={rows})] * 2, ["a", "b"], "emb", ["sum", "sum"])
model.add(lookups); finish("emb"); model.save_params_to_files("m")
{f"model.embedding_dump({dump})" if dump else ""}"""
    result = migrate.capture(write(folder, body), tmp_path / "graph.json")
    assert [note in each for each in result.notes] == [True] * bool(note)
    assert result.dense_bytes
    assert result.convertible == ("Next" in str(result)) == (note is None)

import re
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import migrate
from migrate.deploy.launch import load_seconds, tritonserver_command, with_plugins
from migrate.repository.manifest import EngineRecord
from migrate.repository.versions import open_version
from migrate.triton.launcher import Launcher
from tests.support.converting import convert, refusal
from tests.support.editing import edit_ps
from tests.support.triton import ANY_PORTS, require_triton, serve_command, serving
from tests.tables.redis.clusters import unused_address


def processes_serving(repo):
    def command(path):
        try:
            return path.read_text(errors="replace")
        except OSError:
            return ""

    return [path for path in Path("/proc").glob("[0-9]*/cmdline") if str(repo) in command(path)]


def listening_addresses(port):
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")}


@pytest.fixture
def cpu_repo(checkpoint, repo):
    require_triton()
    convert(checkpoint, repo, backend="cpu")
    yield repo
    assert not processes_serving(repo)


def test_the_command_serves_on_loopback_and_stops_cleanly(cpu_repo):
    with serve_command(cpu_repo) as (process, report):
        assert report["served_versions"] == {"m": 1}
        assert migrate.verify(cpu_repo, url=report["grpc_url"]).passed
        for service in "http", "grpc", "metrics":
            (address,) = listening_addresses(urlsplit(report[f"{service}_url"]).port)
            assert address.endswith("0100007F")
    assert process.returncode == 0


def test_sigkill_leaves_no_server_shared_memory_or_files(cpu_repo):
    with serve_command(cpu_repo, "--", "--model-control-mode", "poll") as (process, report):
        commands = "".join(path.read_text() for path in processes_serving(cpu_repo))
        assert "triton_python_backend_stub" in commands and "explicit" not in commands
        (prefix,) = set(re.findall(r"hps_migrate_[0-9a-f]{12}_", commands))
        assert list(Path("/dev/shm").glob(f"{prefix}*"))
        process.kill()
    deadline = time.monotonic() + 30
    while processes_serving(cpu_repo):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not Path(report["log"]).parent.exists() and not list(Path("/dev/shm").glob(f"{prefix}*"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--http-restricted-apj=health:key=s3cret"], "unrecognized option '--http-restricted-apj"),
        (["--http-restricted-api", "health:s3cret"], 'Bad option: "--http-restricted-api"'),
        (["--http-port", "0"], "its own --http-port"),
        (["--grpc-addr=127.0.0.1"], "its own --host"),
        (["--load-model=m"], "every model"),
        (["other-repo"], "one repository"),
    ],
)
def test_flags_that_triton_or_serve_cannot_take(flags, words, cpu_repo):
    message = refusal("serve", cpu_repo, *ANY_PORTS, "--", *flags)
    assert words in message and "s3cret" not in message


def test_a_failed_load_gives_its_cause(cpu_repo):
    (cpu_repo / "m/1/tables/0/key").unlink()
    assert "tables/0/key is missing" in refusal("serve", cpu_repo, *ANY_PORTS, status=1)


def test_a_failed_load_starts_with_the_plugins_line(cpu_repo):
    line = "[HPS_TRT] error: table 0 of m-v1: Could not pin 8 bytes"
    (cpu_repo / "m/1/model.py").write_text(f"import os\nos.write(2, b'{line}\\n')\nraise RuntimeError('no context')\n")
    first, *others = refusal("serve", cpu_repo, *ANY_PORTS, status=1).splitlines()[1:]
    assert first.strip() == line
    assert "no context" in str(others)


def test_the_deadline_allows_for_the_tables_on_each_gpu(checkpoint, repo):
    convert(checkpoint, repo, gpus=[0, 1])
    version = open_version(repo)
    assert load_seconds([version], 300) == 300
    version.amend(tables=(version.manifest.tables[0].model_copy(update={"rows": 200_000_000, "width": 123}),))
    assert load_seconds([version], 300) == 300 + 2 * 100 * 20


def test_each_instance_gets_a_thread_where_lookups_wait_for_redis(checkpoint, repo):
    with unused_address() as address:
        convert(checkpoint, repo, redis=address)
    flag, version = "--backend-config=tensorrt,execution-policy=BLOCKING", open_version(repo)
    assert flag in tritonserver_command(version)
    assert with_plugins(Launcher(["tritonserver"]), [version, version]).command == ["tritonserver", flag]


def test_a_hung_load_ends_at_the_deadline(cpu_repo):
    (cpu_repo / "m/1/model.py").write_text("import time\ntime.sleep(600)\n")
    with pytest.raises(migrate.MachineError, match=r"(?s)not ready after 2 seconds.*loading: m"):
        serving(cpu_repo, timeout=2)


def test_wrong_answers_stop_the_server(cpu_repo):
    edit_ps(cpu_repo, default_value_for_each_table=[1.0])
    with pytest.raises(migrate.CheckError, match="answers wrongly"):
        serving(cpu_repo)


def test_a_taken_port_and_an_absent_server(cpu_repo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--grpc-port" in refusal("serve", cpu_repo, *ANY_PORTS, "--grpc-port", port, status=1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "failed over HTTP" in refusal(
            "verify", cpu_repo, "--url", f"127.0.0.1:{deaf.getsockname()[1]}", status=1
        )
    assert "should look like" in refusal("verify", cpu_repo, "--url", "ftp://127.0.0.1")


def test_a_missing_engine_is_refused(checkpoint, repo):
    convert(checkpoint, repo)
    assert f"hps-migrate build {repo}" in refusal("serve", repo, *ANY_PORTS)


@pytest.mark.parametrize(
    ("plugin", "command"),
    [
        ("bundled", "tritonserver '--model-repository=/my models' '--backend-config=tensorrt,plugins=/my lib.so'"),
        ("merlin", "LD_PRELOAD='/my lib.so' tritonserver '--model-repository=/my models'"),
    ],
)
def test_the_printed_tritonserver_command(plugin, command, checkpoint, repo):
    convert(checkpoint, repo, plugin=plugin, serve_root="/my models")
    version = open_version(repo)
    record = EngineRecord(
        tensorrt="10.3.0", gpu="A100", compute_capability="8.0", checksum="", plugin_library="/my lib.so"
    )
    version.amend(engine=record)
    assert tritonserver_command(version) == command

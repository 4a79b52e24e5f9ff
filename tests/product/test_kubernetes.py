"""The manifests and the image, as far as they can be checked with no cluster and no Docker."""

import importlib
import re
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement

from tests.support.cases import cli
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert, refusal
from tests.support.environment import PROJECT
from tests.support.triton import serve_command

KUBERNETES = "1.33"
MANIFESTS = {
    (document["kind"], document["metadata"]["name"]): document
    for path in sorted(PROJECT.glob("kubernetes/*.yaml"))
    for document in yaml.safe_load_all(path.read_text())
}
REPLICAS = MANIFESTS["StatefulSet", "triton"]["spec"]
POD = REPLICAS["template"]["spec"]
JOB = MANIFESTS["CronJob", "update"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
(BUILD,), (TRITON,), (UPDATE,) = POD["initContainers"], POD["containers"], JOB["containers"]


def test_the_manifests_follow_the_schemas():
    for document in MANIFESTS.values():
        kubernetes_validate.validate(document, KUBERNETES, strict=True)
    service = MANIFESTS["Service", "triton"]
    with pytest.raises(kubernetes_validate.ValidationError, match="selectr"):
        kubernetes_validate.validate(service | {"spec": {"selectr": {}}}, KUBERNETES, strict=True)


def test_the_job_reaches_every_replica_with_an_engine_that_it_can_load():
    urls = [f"--url=http://triton-{number}.{REPLICAS['serviceName']}:8000" for number in range(REPLICAS["replicas"])]
    assert [word for word in UPDATE["args"] if word.startswith("--url")] == urls
    assert MANIFESTS["Service", REPLICAS["serviceName"]]["spec"]["clusterIP"] == "None"
    assert BUILD["image"] == TRITON["image"] == UPDATE["image"] and POD["nodeSelector"] == JOB["nodeSelector"]


def test_the_image_installs_what_data_needs():
    (extras,) = re.findall(r"/tmp/source\[(.*?)\]", (PROJECT / "Dockerfile").read_text())
    toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")  # pytest brings that.
    project = toml.loads((PROJECT / "pyproject.toml").read_text())["project"]
    lists = [project["dependencies"], *(project["optional-dependencies"][extra] for extra in extras.split(","))]
    installed = {Requirement(text).name for texts in lists for text in texts}
    assert {"pyarrow", "s3fs", "gcsfs"} <= installed


def test_the_containers_commands_and_probes_on_the_cpu_backend(tmp_path, monkeypatch):
    def local(text):
        return text.replace("/models", str(tmp_path)).replace("$(ADMIN_KEY)", "k3y-of-the-test")

    def command(container, *left_out):
        monkeypatch.setenv(container["env"][1]["name"], local(container["env"][1]["value"]))
        return [local(word) for word in container["args"][1:] if not word.startswith(left_out)]

    def status(probe):
        connection = HTTPConnection(urlsplit(server["http_url"]).netloc, timeout=10)
        connection.request("GET", TRITON[probe]["httpGet"]["path"])
        return connection.getresponse().status

    convert(SAMPLE, repo := tmp_path / "repo", backend="cpu", iteration=1000, slot_sizes=SAMPLE_SLOT_SIZES)
    (tmp_path / "checkpoint").symlink_to(SAMPLE)
    (tmp_path / "heldout").symlink_to(SAMPLE / "heldout")
    assert "needs no engine" in refusal(*map(local, BUILD["args"][1:]))

    log = tmp_path / "triton.log"
    with serve_command(*command(TRITON, "--host", "--log-file")[1:], f"--log-file={log}") as (_, server):
        result = cli(*command(UPDATE, "--url", "--engine"), "--url", server["http_url"])
        assert result.exit_code == 0 and '"served_version": 2' in result.stdout, result.output

        (repo / "m/1/model.py").write_text("raise ImportError('not in this image')")
        assert "not in this image" in refusal("rollback", repo, "--url", server["http_url"], status=1)
        assert [status(f"{kind}Probe") for kind in ("startup", "readiness", "liveness")] == [200] * 3

        monkeypatch.delenv("HPS_TRITON_HEADERS")
        for url in server["http_url"], server["grpc_url"]:
            assert "HPS_TRITON_HEADERS" in refusal("update", repo, SAMPLE, "--url", url, status=1)
            assert cli("verify", repo, "--url", url).exit_code == 0
        assert not (repo / "m/3").exists()
    assert "successfully loaded 'm'" in log.read_text()

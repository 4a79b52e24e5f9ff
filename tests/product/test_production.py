"""docs/production.md, with its own commands and its own output, on a real S3 server and two real Tritons."""

import os
import shlex
import subprocess
from contextlib import ExitStack

import numpy as np

import migrate
from migrate.triton.client import Connection
from tests.product.test_manual import blocks, matches
from tests.support.cases import COMMAND, cli
from tests.support.converting import SAMPLE
from tests.support.environment import PROJECT
from tests.support.s3 import Bucket
from tests.support.triton import serving

PAGE = PROJECT / "docs" / "production.md"


def test_from_a_bucket_through_a_gated_update_on_two_replicas_to_a_rollback(s3_endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.chdir(tmp_path)
    (bucket := Bucket(s3_endpoint, "recsys")).put(SAMPLE, "training")
    urls, seen, printed = {}, [], ""
    inputs = {name: array[:64] for name, array in np.load(SAMPLE / "heldout/slot_ids.npz").items()}

    def run(line):
        """The page's ports become free ones, so that nothing is sent to whatever else listens on them."""
        program, *words = shlex.split(line, comments=True)
        assert program == "hps-migrate"
        if words[0] == "serve":
            port = dict(zip(words[2:-1:2], words[3::2], strict=False)).get("--http-port", 8000)
            urls[f"http://127.0.0.1:{port}"] = running.enter_context(serving(words[1])).http_url
        elif words[-1] == "&":
            environment = os.environ | {"PYTHONPATH": str(PROJECT)}
            running.callback(running.enter_context(subprocess.Popen([*COMMAND, *words[:-1]], env=environment)).kill)
        else:
            result = cli(*(urls[word] if word.startswith("http:") else word for word in words))
            assert result.exit_code == line.endswith("# exits 1"), result.output
            text = result.stderr + result.stdout
            for written, real in urls.items():
                text = text.replace(real, written)
            return text
        return ""

    def served_by(url):
        connection = Connection(url)
        running.callback(connection.close)
        (version,) = (int(entry["version"]) for entry in connection.index() if entry.get("state") == "READY")
        return version, migrate.predict("models", inputs, url=url, model_version=version).outputs["label"]

    with ExitStack() as running:
        for language, text in blocks(PAGE):
            if language == "output":
                assert matches(text, printed), printed
                continue
            printed = "".join(map(run, text.replace("\\\n", "").splitlines()))
            if urls:
                seen.append((bucket.read("models"), [served_by(url) for url in urls.values()]))

    assert [[version for version, _ in replicas] for _, replicas in seen] == [[1, 1], [2, 2], [2, 2], [1, 1]]
    assert seen[1][0] == seen[2][0]
    first, second = seen[0][1][0][1], np.load(SAMPLE / "heldout/expected.npz")["label"][:64]
    assert np.abs(first - second).max() > 0.01
    for version, scores in (replica for _, replicas in seen for replica in replicas):
        np.testing.assert_allclose(scores, {1: first, 2: second}[version], atol=1e-5)

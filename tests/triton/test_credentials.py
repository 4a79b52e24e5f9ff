"""Real Triton: its own TLS for gRPC, and a proxy's for HTTP. Both want a client's certificate, and a header."""

import os
import ssl
import threading
import traceback
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

import migrate
from migrate.benchmark import sweep
from migrate.benchmark.load import Plan
from migrate.triton.client import Connection, TritonError
from migrate.triton.credentials import auth_headers
from tests.support import graphs
from tests.support.cases import cli
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert, refusal, requests
from tests.support.triton import serving
from tests.tables.redis.clusters import make_certificates

pytestmark = pytest.mark.xdist_group("credentials")

TOKEN, KEY = "t0ken.of-the_test", "k3y-of-the-test"
APIS = "metadata,inference,model-config,model-repository,statistics"


@contextmanager
def gateway(upstream, certificates, own="server", protocol="http/1.1"):
    """Like some real ones, it quotes a token that it refuses."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, reply = 401, [], f"Bad token {self.headers.get('Authorization', '')[7:]}".encode()
            if self.headers["Authorization"] == f"Bearer {TOKEN}":
                triton = HTTPConnection(upstream, timeout=60)
                triton.request(self.command, self.path, body, dict(self.headers))
                with triton.getresponse() as response:
                    status, headers, reply = response.status, response.getheaders(), response.read()
                triton.close()
            self.send_response(status)
            for name, value in (dict(headers) | {"Content-Length": len(reply)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.crt")
    context.load_cert_chain(certificates / f"{own}.crt", certificates / f"{own}.key")
    context.set_alpn_protocols([protocol])
    context.verify_mode = ssl.CERT_REQUIRED
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = make_certificates(tmp_path_factory.mktemp("secured"), "IP:127.0.0.1")
    convert(write_checkpoint(folder / "checkpoint", graphs.dlrm()), repo := folder / "repo", backend="cpu")
    flags = [f"--grpc-server-{kind}={folder / name}" for kind, name in (("cert", "server.crt"), ("key", "server.key"))]
    flags += ["--grpc-use-ssl-mutual=1", "--grpc-root-cert", str(folder / "ca.crt"), "--allow-metrics=false"]
    with serving(repo, triton_args=[*flags, f"--grpc-restricted-protocol={APIS}:key={KEY}"]) as server:
        assert server.grpc_url.startswith("grpcs://") and server.metrics_url == ""
        with gateway(server.http_url.removeprefix("http://"), folder) as https:
            urls = {"https": https, "grpcs": server.grpc_url}
            yield SimpleNamespace(folder=folder, repo=repo, urls=urls, plain=server.http_url)


@pytest.fixture
def credentials(secured, monkeypatch):
    for variable, name in ("CA", "ca.crt"), ("CERT", "client.crt"), ("KEY", "client.key"):
        monkeypatch.setenv(f"HPS_TRITON_{variable}", str(secured.folder / name))
    monkeypatch.setenv("HPS_TRITON_TOKEN", f"{TOKEN}\n")
    monkeypatch.setenv("HPS_TRITON_HEADERS", f"X-Team: ads\r\n\nTriton-Grpc-Protocol-Key: {KEY}\n")


def test_every_command_that_takes_a_url(secured, credentials, tmp_path):
    repo, printed = secured.repo, ""
    np.savez(tmp_path / "in.npz", **requests())
    both = [word for url in secured.urls.values() for word in ("--url", url)]
    commands = [["update", repo, write_checkpoint(tmp_path / "new", graphs.dlrm(), seed=1), *both]]
    for scheme, url in secured.urls.items():
        load = ["--batch-sizes", 2, "--concurrency", 2, "--seconds", 0.05, "--html", tmp_path / f"{scheme}.html"]
        commands += [
            ["predict", repo, "--input", tmp_path / "in.npz", "-o", tmp_path / f"{scheme}.npz", "--url", url],
            ["verify", repo, "--input", tmp_path / "in.npz", "--url", url],
            ["doctor", repo, "--url", url],
            ["bench", repo, *load, "--export", tmp_path / scheme, "--url", url.partition("://")[2]],
        ]
    for words in [*commands, ["rollback", repo, *both]]:
        result = cli(*words)
        assert result.exit_code == 0, result.output
        printed += result.output
    assert f"--ssl-grpc-root-certifications-file {secured.folder}/ca.crt" in printed
    written = b"".join(path.read_bytes() for path in [*tmp_path.glob("*.html"), *tmp_path.glob("*/*.yaml")])
    assert not [secret for secret in (TOKEN, KEY) if secret in printed or secret.encode() in written]


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_a_second_server_gets_only_its_own_credentials(scheme, secured, credentials, monkeypatch):
    given = {"inputs": requests(), "url": secured.plain, "against": secured.urls[scheme]}
    for names in ("CA", "CERT", "KEY"), ("TOKEN", "HEADERS"):
        with pytest.raises(TritonError, match=f"HPS_AGAINST_{names[0]}"):
            migrate.verify(secured.repo, **given)
        for name in names:
            monkeypatch.setenv(f"HPS_AGAINST_{name}", os.environ[f"HPS_TRITON_{name}"])
    assert migrate.verify(secured.repo, **given | {"url": None}).passed
    monkeypatch.delenv("HPS_TRITON_TOKEN")
    with pytest.raises(TritonError, match="HPS_TRITON_TOKEN"):
        Connection(secured.urls["https"])


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_a_server_that_is_not_vouched_for_is_refused(scheme, secured, credentials, monkeypatch):
    # The right authority signed this certificate, but for no host.
    with (
        gateway(None, secured.folder, "client", "h2" if scheme == "grpcs" else "http/1.1") as url,
        pytest.raises(TritonError, match="must name the host"),
    ):
        Connection(url.replace("https", scheme))
    for authority in secured.folder / "other.crt", "":
        monkeypatch.setenv("HPS_TRITON_CA", str(authority))
        with pytest.raises(TritonError, match="HPS_TRITON_CA"):
            Connection(secured.urls[scheme])


def test_with_a_certificate_set_a_bare_address_never_falls_back_to_plain_text(secured, credentials):
    with pytest.raises(TritonError, match="doesn't speak TLS"):
        Connection(secured.plain.removeprefix("http://"))


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
@pytest.mark.parametrize("wrong", ["an-expired-secret", "zq9"])
def test_refused_credentials_are_not_shown(scheme, wrong, secured, credentials, monkeypatch):
    monkeypatch.setenv("HPS_TRITON_TOKEN", wrong)
    monkeypatch.setenv("HPS_TRITON_HEADERS", f"triton-grpc-protocol-key: {wrong}")
    with pytest.raises(TritonError, match="taken from HPS_TRITON_TOKEN") as raised:
        migrate.verify(secured.repo, url=secured.urls[scheme])
    assert wrong not in "".join(traceback.format_exception(raised.value))
    assert ("Bad token ***" in str(raised.value)) == (scheme == "https")


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("TOKEN", "s3cret s3cret", "one word"),
        ("HEADERS", "a: b\ns3cret", "Line 2"),
        ("HEADERS", "a: s3cr\u00e9t", "in ASCII"),
        ("HEADERS", "Authorization: Basic s3cret", "repeats a header"),
        ("KEY", "-----BEGIN PRIVATE KEY-----\ns3cret", "path of a PEM file"),
        ("KEY", "", "Set both"),
        ("KEY", __file__, "certificate and its key"),
        ("CA", __file__, "no PEM certificate"),
    ],
)
def test_bad_settings_are_named_and_not_shown(variable, value, words, secured, credentials, monkeypatch):
    monkeypatch.setenv(f"HPS_TRITON_{variable}", value)
    message = refusal("doctor", "--url", secured.urls["grpcs"])
    assert f"HPS_TRITON_{variable}" in message and words in message and "s3cr" not in message


def test_a_secret_in_a_url_is_refused_and_not_shown(secured):
    for url in secured.plain.replace("//", "//me:s3cret@"), f"{secured.plain}?token=s3cret":
        assert "s3cret" not in refusal("doctor", "--url", url)


def test_headers_never_reach_the_command_line_of_perf_analyzer(monkeypatch):
    monkeypatch.setenv("HPS_TRITON_TOKEN", f"\ufeffBearer {TOKEN}")
    assert auth_headers() == {"authorization": f"Bearer {TOKEN}"}
    monkeypatch.setattr(sweep, "find_perf_analyzer", lambda: ("perf_analyzer", ""))
    plan, notes = Plan("", "none", 1, 1), []
    assert sweep.choose_generator("auto", plan, notes).name == "tritonclient" and "headers" in notes[0]
    with pytest.raises(migrate.InputError, match="HPS_TRITON_TOKEN"):
        sweep.choose_generator("perf_analyzer", plan, notes)

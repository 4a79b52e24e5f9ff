"""Real Redis Clusters on loopback."""

import importlib.util
import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

from migrate.tables.redis.settings import PASSWORD_VARIABLE, USER_VARIABLE
from migrate.tables.store import FILES_VARIABLE
from tests.support.environment import require

PASSWORD = "hunter2 @,x"
SERVER_NAME = "redis.invalid"


class Node:
    def __init__(self, folder, port, bus_port, certificates):
        import redis

        self.port, self.bus_port, self.address, self.folder = port, bus_port, f"127.0.0.1:{port}", folder
        folder.mkdir()
        settings = {"bind": "127.0.0.1", "port": port, "cluster-enabled": "yes", "cluster-port": bus_port, "save": ""}
        settings["repl-diskless-sync-delay"] = 0
        login = {}
        if certificates:
            files = {"ca-cert": "ca.crt", "cert": "server.crt", "key": "server.key"}
            settings |= {f"tls-{role}-file": certificates / name for role, name in files.items()}
            settings |= {"port": 0, "tls-port": port, "tls-cluster": "yes", "requirepass": PASSWORD}
            files = {"ca_certs": "ca.crt", "certfile": "client.crt", "keyfile": "client.key"}
            login = {f"ssl_{role}": str(certificates / name) for role, name in files.items()}
            login |= {"ssl": True, "ssl_check_hostname": False, "password": PASSWORD}
        self._arguments = [str(word) for name, value in settings.items() for word in (f"--{name}", value)]
        self._connection = (redis.SSLConnection if login.pop("ssl", False) else redis.Connection)(
            host="127.0.0.1", port=port, protocol=2, socket_timeout=10, **login
        )
        self.start()

    def __call__(self, *words):
        """The server's reply, unparsed."""
        self._connection.send_command(*words)
        return self._connection.read_response()

    def start(self):
        self.process = subprocess.Popen(["redis-server", *self._arguments, "--logfile", "log"], cwd=self.folder)
        wait_until(lambda: self("PING"))

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._connection.disconnect()

    @property
    def id(self):
        return self("CLUSTER", "MYID")

    def info(self, section, name):
        return int(self("INFO", section).split(f"\n{name}:".encode())[1].split()[0])


class Cluster:
    """Three primaries. With `certificates`, they want TLS, a client certificate and PASSWORD."""

    def __init__(self, folder, certificates=None):
        require(shutil.which("redis-server"), "no redis-server (see .ci/install-redis)")
        require(importlib.util.find_spec("redis"), "no redis package: install the `redis` extra")
        self._folder, self._certificates, self.nodes = folder, certificates, []

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            for number, slots in enumerate([(0, 5460), (5461, 10922), (10923, 16383)]):
                node = self._new_node()
                node("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
                node("CLUSTER", "ADDSLOTSRANGE", *slots)
            for node in self.nodes:
                self._introduce(node)
            self.wait_until_ready()
            undo.pop_all()
        return self

    def __exit__(self, *exception):
        for node in self.nodes:
            node.kill()

    def __call__(self, name, key, *more):
        return self.owner(key)(name, key, *more)

    @property
    def addresses(self):
        return ",".join(node.address for node in self.nodes[:3])

    def wait_until_ready(self):
        wait_until(lambda: all(b"cluster_state:ok" in node("CLUSTER", "INFO") for node in self.nodes))

    def add_node(self):
        self._introduce(node := self._new_node())
        wait_until(lambda: all(node.id in other("CLUSTER", "NODES") for other in self.nodes))
        self.wait_until_ready()
        return node

    def leave_room(self, free, policy="noeviction"):
        """Set every node's maxmemory to this many bytes over what it uses."""
        for node in self.nodes:
            node("CONFIG", "SET", "maxmemory", node.info("memory", "used_memory") + free, "maxmemory-policy", policy)

    @contextmanager
    def moving(self, key, target=None):
        """Keeps the key's slot in migration, and yields a function that moves keys. The rest follow at the end."""
        source, slot = self.owner(key), self.nodes[0]("CLUSTER", "KEYSLOT", key)
        target = target or next(node for node in self.nodes if node is not source)
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)

        def move(*keys):
            for each in keys:
                assert source("MIGRATE", "127.0.0.1", target.port, each, 0, 5000) == b"OK"

        try:
            yield move
        finally:
            move(*source("CLUSTER", "GETKEYSINSLOT", slot, 100))
            for node in target, *self.nodes:
                node("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    @contextmanager
    def user(self, monkeypatch, *commands):
        """The package logs in as a user who has only these rights."""
        self.everywhere("ACL", "SETUSER", "limited", "reset", "on", ">another", "~hps_et*", *commands)
        with monkeypatch.context() as patch:
            patch.setenv(USER_VARIABLE, "limited")
            patch.setenv(PASSWORD_VARIABLE, "another")
            yield

    def add_replica(self, primary):
        self._introduce(replica := self._new_node())
        wait_until(lambda: replica("CLUSTER", "REPLICATE", primary.id))
        wait_until(lambda: b"master_link_status:up" in replica("INFO", "replication"))
        self.wait_until_ready()
        return replica

    def owner(self, key):
        slot, ranges = self.nodes[0]("CLUSTER", "KEYSLOT", key), self.nodes[0]("CLUSTER", "SLOTS")
        (port,) = [primary[1] for first, last, primary, *_ in ranges if first <= slot <= last]
        return next(node for node in self.nodes if node.port == port)

    def keys(self, pattern="*"):
        return sorted(key.decode() for node in self.nodes for key in node("KEYS", pattern))

    def everywhere(self, *words):
        return [node(*words) for node in self.nodes]

    def _new_node(self):
        self.nodes.append(Node(self._folder / f"node{len(self.nodes)}", *_free_ports(2), self._certificates))
        return self.nodes[-1]

    def _introduce(self, node):
        for other in self.nodes[: self.nodes.index(node)]:
            node("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)


def wait_until(condition, seconds=20):
    import redis

    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.02)
    assert condition()


@contextmanager
def unused_address():
    """A port that stays ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def make_certificates(folder, server=f"DNS:{SERVER_NAME}"):
    """An authority with a certificate for `server` and one for clients, and an unrelated authority."""
    require(shutil.which("openssl"), "no openssl (see .ci/install-redis)")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    named = [*signed, "-addext", f"subjectAltName={server}"]
    for name, more in {"ca": [], "other": [], "server": named, "client": signed}.items():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-out", f"{name}.crt", "-subj", f"/CN={name}", "-days", "2", *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def clear_environment(monkeypatch):
    for variable in FILES_VARIABLE, PASSWORD_VARIABLE, USER_VARIABLE:
        monkeypatch.delenv(variable, raising=False)


def configure(repository, **settings):
    """Edit volatile_db, as a user would."""
    document = json.loads((repository / "ps.json").read_text())
    document["volatile_db"] |= settings
    (repository / "ps.json").write_text(json.dumps(document))


def hash_key(repository, partition, suffix="v", entry=0):
    model = json.loads((repository / "ps.json").read_text())["models"][entry]
    return f"hps_et{{hps_et.{model['model']}.{model['embedding_table_names'][0]}/p{partition}}}{suffix}"


def _free_ports(count):
    with ExitStack() as held:
        return [int(held.enter_context(unused_address()).split(":")[1]) for _ in range(count)]

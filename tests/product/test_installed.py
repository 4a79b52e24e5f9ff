"""The base install, in an empty environment outside the checkout. It gets NumPy 2, where these tests have NumPy 1."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import migrate
from migrate.triton.launcher import Launcher, find_launcher
from migrate.triton.process import TritonProcess, free_ports
from tests.support.cases import CASE_NAMES, Case
from tests.support.converting import SAMPLE, convert
from tests.support.environment import PROJECT, require
from tests.support.triton import require_triton

pytestmark = pytest.mark.xdist_group("installed")


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), cwd="/", capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, PROJECT)
    return next(folder.glob("*.whl"))


def install(python, wheel, environment):
    run(python, "-m", "venv", "--without-pip", environment)
    run(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--no-compile", wheel)
    return environment / "bin"


def find_python(release):
    candidates = [shutil.which(f"python{release}"), *Path.home().glob(f".pyenv/versions/{release}.*/bin/python")]
    for python in filter(None, candidates):
        if subprocess.run([python, "-c", "import venv"], capture_output=True).returncode == 0:
            return python
    return pytest.skip(f"this machine has no Python {release}")


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return install(sys.executable, wheel, tmp_path_factory.mktemp("installed"))


def test_the_wheel_has_one_top_level_name_and_the_plugins_sources(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names} == {"migrate", f"hps_migrate-{migrate.__version__}.dist-info"}
    assert {"migrate/py.typed", "migrate/_plugins/CMakeLists.txt"} <= set(names)


@pytest.mark.parametrize("release", ["3.10", "3.13"])
def test_every_case_on_the_oldest_and_newest_python(release, wheel, tmp_path):
    installed = install(find_python(release), wheel, tmp_path / "environment")
    script = "import sys, json, numpy; from migrate.cli.commands import app; assert numpy.__version__ >= '2'\n"
    script += "for words in json.loads(sys.argv[1]): assert not app(words, standalone_mode=False)"
    commands = []
    for case in map(Case, CASE_NAMES):
        repo = tmp_path / case.name
        commands.append(["convert", case.checkpoint, "-o", repo, *case.options])
        commands.append(["predict", repo, "--input", case.folder / "inputs.npz", "--output", f"{repo}.npz"])
    assert run(installed / "python", "-c", script, json.dumps(commands, default=str)).stderr == ""
    for name in CASE_NAMES:
        Case(name).check(dict(np.load(tmp_path / f"{name}.npz")))


WHY_NOT_NATIVE = "from migrate.tables.native_library import why_not_native; print(why_not_native())"


def test_an_install_has_the_native_store(native_store, installed, wheel):
    """The wheel was built from the sdist."""
    assert "-py3-none-linux_" in wheel.name
    assert run(installed / "python", "-c", WHY_NOT_NATIVE).stdout == "None\n"
    (sdist,) = wheel.parent.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".so")]


def test_without_a_compiler_there_is_still_a_wheel(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "/no/such/compiler")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, PROJECT)
    (pure,) = tmp_path.glob("*-py3-none-any.whl")
    zipfile.ZipFile(pure).extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert "was not built at installation" in run(sys.executable, "-c", WHY_NOT_NATIVE).stdout
    assert (
        "The numbers match" in run(sys.executable, "-m", "migrate", "convert", SAMPLE, "-o", tmp_path / "repo").stdout
    )


def test_an_install_has_the_samples(installed, tmp_path):
    def files(folder):
        found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {path.relative_to(folder): path.read_bytes() for path in found}

    run(installed / "hps-migrate", "samples", "-o", tmp_path / "new" / "samples")
    assert files(tmp_path / "new" / "samples") == files(PROJECT / "sample_models")


def test_missing_extras_are_named(installed, repo):
    command = installed / "hps-migrate"
    assert run(command, "--version").stdout == f"hps-migrate {migrate.__version__}\n"
    assert run(command, "convert", SAMPLE, "-o", repo, "--backend", "cpu").stderr == ""
    assert "`rtx` extra" in run(command, "build", repo, "--runtime", "rtx", status=1).stderr


def test_a_stub_that_would_corrupt_tensors_refuses_to_load(installed, checkpoint, repo, tmp_path):
    require_triton()
    convert(checkpoint, repo, backend="cpu")
    launcher = find_launcher(tmp_path)
    if not launcher.python_only:
        pytest.skip("is about the `triton` extra's server")
    environment = launcher.environment | {"PATH": f"{installed}{os.pathsep}{os.environ['PATH']}"}
    process = TritonProcess(
        Launcher(launcher.command, environment), repo, free_ports("127.0.0.1", 0, 0, 0), tmp_path / "log"
    )
    try:
        with pytest.raises(migrate.MachineError, match="corrupts tensors under NumPy 2"):
            process.wait_until_ready(120)
    finally:
        process.stop(gently=False)


def test_from_a_git_url(installed, repo):
    require((PROJECT / ".git").exists(), "the project is not a git checkout")
    pip = [sys.executable, "-m", "pip", "--python", installed / "python"]
    run(*pip, "install", "--no-deps", "--force-reinstall", f"git+{PROJECT.as_uri()}")
    assert "The numbers match" in run(installed / "hps-migrate", "convert", SAMPLE, "-o", repo).stdout

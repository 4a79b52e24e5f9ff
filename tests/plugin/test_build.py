"""Finding the tools, and putting the library in place."""

import shutil
import sys
from pathlib import Path

import pytest

from migrate.deploy import engines
from migrate.engine import plugin_build
from migrate.engine.plugin_build import build_plugin, find_tensorrt_headers, plugin_tensorrt_major, sources_digest
from migrate.engine.toolkit import Toolkit
from migrate.errors import InputError, MachineError
from tests.plugin.tools import PLUGINS, require_cmake, require_compiler, require_nvcc, succeed

pytestmark = pytest.mark.xdist_group("plugin")


def empty_headers(folder, version="#define NV_TENSORRT_MAJOR 10 //!< major\n"):
    folder.mkdir(parents=True)
    (folder / "NvInferRuntime.h").touch()
    (folder / "NvInferVersion.h").write_text(version)
    return folder


@pytest.fixture
def no_system_headers(monkeypatch):
    monkeypatch.delenv("TENSORRT_INCLUDE", raising=False)
    monkeypatch.setattr(plugin_build, "_SYSTEM_INCLUDES", ())


def test_headers_come_from_the_option_then_the_environment_then_the_system(tmp_path, monkeypatch, no_system_headers):
    system, from_environment = empty_headers(tmp_path / "system"), empty_headers(tmp_path / "environment")
    in_sdk = empty_headers(
        tmp_path / "sdk/include",
        "#define TRT_MAJOR_ENTERPRISE 11\n#define NV_TENSORRT_MAJOR TRT_MAJOR_ENTERPRISE\n",
    )
    monkeypatch.setattr(plugin_build, "_SYSTEM_INCLUDES", (tmp_path, system))
    assert find_tensorrt_headers() == system
    monkeypatch.setenv("TENSORRT_INCLUDE", str(from_environment))
    assert find_tensorrt_headers() == from_environment
    assert find_tensorrt_headers(tmp_path / "sdk") == in_sdk


def test_missing_headers_say_where_to_get_them(tmp_path, no_system_headers):
    with pytest.raises(MachineError, match="libnvinfer-headers-dev"):
        build_plugin(tmp_path / "out")
    with pytest.raises(InputError, match="nowhere lacks TensorRT's headers"):
        build_plugin(tmp_path / "out", tmp_path / "nowhere")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("version", "found"), [("#define NV_TENSORRT_MAJOR 8\n", "TensorRT 8"), ("", "no known version")]
)
def test_other_versions_are_refused(tmp_path, version, found):
    with pytest.raises(InputError, match=f"are for {found}, .* needs TensorRT 10 or 11"):
        build_plugin(tmp_path / "out", empty_headers(tmp_path / "include", version))


def test_the_output_must_be_a_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        build_plugin(tmp_path / "file")


def test_every_missing_tool_is_named_at_once(tmp_path, monkeypatch):
    for variable in ("CXX", "CUDACXX", "CUDA_HOME", "CMAKE_GENERATOR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(plugin_build, "_SYSTEM_CUDA", tmp_path)
    with pytest.raises(MachineError, match=r"g\+\+.*make.*cmake.*CUDA Toolkit"):
        build_plugin(tmp_path / "out", empty_headers(tmp_path / "include"))


def test_a_failed_build_shows_why_and_keeps_the_old_library(tmp_path, monkeypatch):
    require_cmake()
    require_nvcc()
    monkeypatch.setenv("CXXFLAGS", "--no-such-option")
    old = tmp_path / "out/libhps_plugin.so"
    old.parent.mkdir()
    old.write_bytes(b"old")
    with pytest.raises(MachineError, match=r"(?s)Could not configure the plugin.*no-such-option"):
        build_plugin(old.parent, empty_headers(tmp_path / "include"))
    assert list(old.parent.iterdir()) == [old]
    assert old.read_bytes() == b"old"


def test_other_files_are_not_our_plugin(tmp_path):
    assert plugin_tensorrt_major(Path(sys.executable)) is None
    assert plugin_tensorrt_major(PLUGINS / "tensorrt/registration.cpp") is None
    (tmp_path / "empty.so").touch()
    assert plugin_tensorrt_major(tmp_path / "empty.so") is None
    with pytest.raises(InputError, match=r"absent\.so"):
        plugin_tensorrt_major(tmp_path / "absent.so")


def marked_library(path, mark, *flags):
    """A real shared library, with nothing in it but the mark."""
    require_compiler()
    source = f'extern "C" const char mark[] = "hps-migrate plugin for TensorRT {mark}";'
    succeed("c++", "-shared", "-xc++", "-", "-xnone", "-Wl,--no-as-needed", *flags, "-o", path, input=source)
    return path


@pytest.mark.parametrize(
    ("mark", "redis", "is_kept"),
    [
        (r"10\0from sources {}", False, True),
        (r"10\0from sources {} with Redis", True, True),
        (r"10\0from sources {}", True, False),
        (r"11\0from sources {}", False, False),
        (r"10\0from sources 0123", False, False),
        ("10", False, False),
    ],
)
def test_a_repositorys_plugin_is_kept_only_if_it_is_what_would_be_built(mark, redis, is_kept, tmp_path, monkeypatch):
    present = marked_library(tmp_path / "libhps_plugin.so", mark.format(sources_digest()))
    new = marked_library(tmp_path / "new.so", r"10\0from sources new with Redis")
    monkeypatch.setattr(engines, "build_plugin", lambda scratch, redis: new)
    chosen = engines._bundled_plugin(Toolkit("10.3.0"), tmp_path, tmp_path, None, redis=redis)
    assert chosen == (present if is_kept else new)


def test_where_none_can_be_built_an_older_plugin_serves_for_as_long_as_it_loads(tmp_path, no_system_headers):
    needed = marked_library(tmp_path / "libneeded.so.1", "")
    present = marked_library(tmp_path / "libhps_plugin.so", "10", needed)
    arguments = Toolkit("10.3.0"), tmp_path, tmp_path
    assert engines._bundled_plugin(*arguments, None, redis=False) == present
    needed.unlink()
    with pytest.raises(MachineError, match="could not be built"):
        engines._bundled_plugin(*arguments, None, redis=False)
    with pytest.raises(MachineError, match=r"doesn't load here \(.*libneeded\.so\.1"):
        engines._bundled_plugin(*arguments, present, redis=False)


def test_the_digest_follows_the_librarys_sources_and_not_its_tests(tmp_path, monkeypatch):
    before, copy = sources_digest(), shutil.copytree(PLUGINS, tmp_path / "plugins")
    monkeypatch.setattr(plugin_build, "plugin_sources", lambda: copy)
    (copy / "tests/main.cpp").write_text("")
    assert sources_digest() == before
    (copy / "hps/device.cu").write_text("")
    assert sources_digest() != before


def test_the_library_is_marked_and_needs_no_shared_hiredis(plugin_library, tensorrt_major):
    assert plugin_build.is_current(plugin_library)
    assert plugin_build.plugin_fault(plugin_library, tensorrt_major, redis=False) is None
    assert "hiredis" not in succeed("readelf", "-d", plugin_library).stdout


def test_the_library_is_alone_in_its_folder_and_knows_its_version(plugin_library, tensorrt_major, tmp_path):
    assert [path.name for path in plugin_library.parent.iterdir()] == ["libhps_plugin.so"]
    assert plugin_tensorrt_major(shutil.copy(plugin_library, tmp_path / "renamed.so")) == tensorrt_major

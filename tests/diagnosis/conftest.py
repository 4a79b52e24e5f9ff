import shutil

import pytest

import migrate
from migrate.common.checksums import checksum
from migrate.repository.manifest import EngineRecord
from migrate.repository.versions import open_version
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint


def record_engine(repository, name="m", number=None, tensorrt="10.11.0"):
    """What `build` leaves on a GPU host. doctor reads the manifest, and never opens the engine."""
    version = open_version(repository, name, number)
    options = version.manifest.options
    (version.folder / "model.plan").write_bytes(b"never opened")
    library = None
    if options.lookup == "hps":
        library = repository / "libhps_plugin.so" if options.plugin == "bundled" else repository.parent / "merlin.so"
        library.write_bytes(b"never opened")
    digest, path = checksum(version.folder / "model.plan"), library and str(library)
    engine = EngineRecord(tensorrt=tensorrt, gpu="A100", compute_capability="8.0", checksum=digest, plugin_library=path)
    version.amend(engine=engine)


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    home = tmp_path_factory.mktemp("originals")
    checkpoint = write_checkpoint(home / "checkpoint", graphs.dlrm())
    for kind, options in {"cpu": {"backend": "cpu"}, "bundled": {}, "merlin": {"plugin": "merlin"}}.items():
        migrate.convert(checkpoint, home / kind, name="m", engine="skip", max_batch_size=64, **options)
        if kind != "cpu":
            record_engine(home / kind)
    return home


@pytest.fixture
def converted(originals, tmp_path):
    """Copies a healthy repository, whose model is m, to where the `repo` fixture is."""
    return lambda kind: shutil.copytree(originals / kind, tmp_path / "repo", dirs_exist_ok=True)

import io
import tracemalloc
import zipfile

import numpy as np
import pytest

import migrate
from migrate.common.arrays import NpzFile, read_npz
from tests.support.converting import convert, requests


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def with_shape(shape):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return buffer.getvalue()


def archive(path, data, method=zipfile.ZIP_STORED, **changes):
    with zipfile.ZipFile(path, "w", method) as file:
        file.writestr("dense.npy", data)
        for field, value in changes.items():
            setattr(file.getinfo("dense.npy"), field, value)
    return path


@pytest.mark.parametrize(
    ("data", "changes"),
    [
        (npy(np.ones(3)), {"flag_bits": 1}),
        (npy(np.ones(3)), {"compress_type": 9}),
        (npy(np.ones(3)), {"compress_type": zipfile.ZIP_LZMA}),
        (npy(np.ones(3)), {"extract_version": 99}),
        (npy(np.ones(3))[:-1], {}),
        (npy(np.array([{}])), {}),
        (npy(np.ones(3)).replace(b"(3,)", b"((3,"), {}),
        (with_shape((10**30, 5)), {}),
        (with_shape((10**12, 5)), {}),
        (b"text", {}),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_a_damaged_array_is_bad_input(data, changes, tmp_path):
    with pytest.raises(migrate.InputError, match=r"in\.npz"):
        read_npz(archive(tmp_path / "in.npz", data, **changes))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_any_changed_byte_is_refused_or_harmless(method, tmp_path):
    whole = archive(tmp_path / "in.npz", npy(np.arange(4.0)), method).read_bytes()
    refused = 0
    for place in range(len(whole)):
        (tmp_path / "in.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 0x49]) + whole[place + 1 :])
        try:
            assert [array.tolist() for array in NpzFile(tmp_path / "in.npz").values()] in ([[0, 1, 2, 3]], [])
        except (migrate.InputError, migrate.MachineError):
            refused += 1
    assert refused > len(whole) / 2


def test_unused_arrays_are_not_read(checkpoint, repo, tmp_path):
    convert(checkpoint, repo)
    right = migrate.predict(repo, requests()).outputs
    unused = {"history": np.zeros(50_000_000, np.int8), "users": np.array(["a", None])}
    np.savez_compressed(tmp_path / "all.npz", **requests(), **right, **unused)
    tracemalloc.start()
    try:
        assert migrate.verify(repo, inputs=tmp_path / "all.npz", expected=tmp_path / "all.npz").passed
        assert migrate.predict(repo, tmp_path / "all.npz").rows == 5
        assert tracemalloc.get_traced_memory()[1] < 25_000_000
    finally:
        tracemalloc.stop()

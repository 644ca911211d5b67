import ml_dtypes
import numpy as np
import pytest

from mir import MirError
from mir.runtime.array_files import read_array, read_arrays, restore_dtype, write_arrays
from tests.support.checks import assert_close


def test_numpy_reads_what_is_written_under_any_name(tmp_path):
    arrays = {"file": np.float32(1), "/block.0/Add:0": np.arange(3), "入力": np.zeros((0, 2), bool)}
    write_arrays(tmp_path / "a.npz", {name: np.asarray(array) for name, array in arrays.items()})
    assert_close(dict(np.load(tmp_path / "a.npz")), arrays)
    assert_close(read_arrays(tmp_path / "a.npz"), arrays)


@pytest.mark.parametrize("array", [np.float32(2), np.zeros((0, 3)), np.arange(6).reshape(2, 3).T])
def test_what_numpy_saves_is_read(array, tmp_path):
    np.save(tmp_path / "a.npy", array)
    assert_close(read_array(tmp_path / "a.npy"), array)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_dtypes_that_the_format_cannot_name_come_back(dtype, tmp_path):
    array = np.array([-3, 0, 7], dtype)
    np.save(tmp_path / "a.npy", array)
    write_arrays(tmp_path / "a.npz", {"a": array})
    assert np.load(tmp_path / "a.npz")["a"].tolist() == [-3, 0, 7]
    for stored in (read_array(tmp_path / "a.npy"), read_arrays(tmp_path / "a.npz")["a"]):
        assert_close(restore_dtype(stored, array.dtype), array)


def test_values_are_never_rounded_to_fit():
    assert restore_dtype(np.float32([1.001]), np.dtype(ml_dtypes.bfloat16)).dtype == np.float32


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    np.savez(tmp_path / "a.npz", a=np.array([{}]))
    for read, name in ((read_array, "a.npy"), (read_arrays, "a.npz")):
        with pytest.raises(MirError, match="pickled"):
            read(tmp_path / name)


@pytest.mark.parametrize("kept", [0, 5, 40, 200])
def test_cut_files_are_refused(kept, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(100))
    np.savez(tmp_path / "a.npz", a=np.zeros(100))
    for read, path in ((read_array, tmp_path / "a.npy"), (read_arrays, tmp_path / "a.npz")):
        path.write_bytes(path.read_bytes()[:kept])
        with pytest.raises(MirError, match="not a whole"):
            read(path)

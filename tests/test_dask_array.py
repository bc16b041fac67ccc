"""Arrays as sources and targets of Dask arrays."""

import pickle

import dask.array as da
import numpy as np
import pytest
import swath
from dask.base import tokenize
from numpy.testing import assert_array_equal

DATA = np.arange(1, 1 + 60 * 50, dtype="int32").reshape(60, 50)
LAYOUTS = {
    "sharded": {"chunks": (8, 8), "shards": (32, 32)},
    "v2": {"chunks": (32, 32), "zarr_format": 2},
}


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_chunks_of_any_shape_are_copied_without_a_lock(tmp_path, layout, scheduler):
    source = swath.create(tmp_path / "source", data=DATA, **layout)
    target = swath.create(tmp_path / "target", shape=DATA.shape, dtype=DATA.dtype, sync=False, **layout)
    lazy = da.from_array(source, chunks=(7, 9)) + 1
    da.store(lazy, target, lock=False, scheduler=scheduler, num_workers=3)
    assert_array_equal(target[...], DATA + 1)


def test_automatic_chunks_are_whole_shards(tmp_path):
    array = swath.create(tmp_path, shape=(9000, 9000), dtype="f8", chunks=(100, 100), shards=(700, 900))
    rows, columns = da.from_array(array).chunksize
    assert (rows % 700, columns % 900) == (0, 0)


@pytest.mark.parametrize("data", [np.array(2.5), np.zeros((0, 3)), np.array(["a", "bé", ""], "T"), DATA])
def test_any_array_is_a_source(tmp_path, data):
    lazy = da.from_array(swath.create(tmp_path, data=data), chunks=2 + 20 * (data.ndim == 2))
    assert_array_equal(lazy.compute(), data)
    if data.ndim:
        assert_array_equal(lazy[::-2].compute(), data[::-2])


def test_a_token_follows_the_location_and_the_metadata(tmp_path):
    first, second = (swath.create(tmp_path / name, data=DATA) for name in "ab")
    token = tokenize(first, ensure_deterministic=True)
    assert token == tokenize(pickle.loads(pickle.dumps(first))) == tokenize(swath.open(first.path, "r+"))
    assert token != tokenize(second)
    first.append(DATA)
    assert token != tokenize(first)

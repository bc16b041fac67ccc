"""Large results use the memory of freed ones, and are arrays like any other."""

import time

import numpy as np
import pytest
import swath
from faults import fork, isolated, needs_linux, resident, wait
from numpy.testing import assert_array_equal


def ones(path, nbytes, dtype="u1"):
    values = np.ones((nbytes >> 12, 4096 // np.dtype(dtype).itemsize), dtype)
    return swath.create(path, data=values, chunks=(64, 256), compressors=None, sync=False)


@pytest.mark.parametrize("nbytes", [1 << 17, 32 << 20])
def test_nothing_of_a_freed_result_shows_in_the_next(tmp_path, nbytes):
    full = ones(tmp_path / "full", nbytes)
    empty = swath.create(tmp_path / "empty", shape=full.shape, dtype="u1", chunks=(8, 256), shards=(64, 4096))
    empty[0, 0] = 5
    for _ in range(2):
        assert full[...].all()
        assert np.count_nonzero(empty[...]) == 1
        assert full[...].all()
        assert empty.read_patches([[-1, 1]], full.shape, pad=True).max() == 0


def test_a_result_that_is_still_viewed_is_left_alone(tmp_path):
    array = ones(tmp_path, 1 << 20)
    view = array[...][3:]
    array[...] = 2
    assert (array[...] == 2).all()
    assert (view == 1).all()


@pytest.mark.parametrize("dtype", ["u1", "U2"])
def test_a_result_owns_its_data_and_can_be_resized(tmp_path, dtype):
    result = ones(tmp_path, 1 << 20, dtype)[...]
    count = result.size
    assert result.flags.owndata
    result.resize(3 * count, refcheck=False)
    assert_array_equal(result, np.concatenate([np.ones(count, dtype), np.zeros(2 * count, dtype)]))
    result.resize(2, refcheck=False)
    assert_array_equal(result, np.ones(2, dtype))


def test_other_arrays_keep_numpys_allocator(tmp_path):
    ones(tmp_path, 1 << 20)[...]
    with pytest.raises(MemoryError):
        swath.create("memory://vast-result", shape=(2**60,), dtype="u1", chunks=(2**20,))[...]
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@needs_linux
@isolated
def test_spare_memory_is_bounded_and_goes_back_to_the_system(tmp_path):
    swath.configure(memory="80MiB")
    array = ones(tmp_path, 32 << 20)
    before = resident()
    results = [array[...] for _ in range(4)]
    del results
    assert resident() - before < 56 << 20
    for _ in range(600):
        if resident() - before < 16 << 20:
            return
        time.sleep(0.05)
    pytest.fail("the spare was never freed")


@needs_linux
@isolated
def test_a_forked_child_keeps_no_spare_memory(tmp_path):
    def check():
        assert resident() - before < 16 << 20

    array = ones(tmp_path, 32 << 20)
    before = resident()
    array[...]
    assert wait(fork(check)) == 0

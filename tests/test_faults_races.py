"""Threads and processes that use one array at once."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import swath
from faults import fork, isolated, litter, wait

WRITERS, TURNS = 4, 16


def in_threads(work):
    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(work, range(WRITERS)))


def in_processes(work):
    assert [wait(pid) for pid in [fork(work, writer) for writer in range(WRITERS)]] == [0] * WRITERS


each_way = pytest.mark.parametrize("run", [in_threads, in_processes])


@each_way
@isolated
def test_writers_of_one_shard_or_chunk_lose_nothing(tmp_path, run):
    def write_rows(writer):
        for row in range(writer, len(expected), WRITERS):
            array[row] = expected[row]
            array.attrs[str(row)] = row

    expected = np.arange(1, 1 + WRITERS * TURNS * 30).reshape(-1, 30)
    layouts = [
        {"chunks": (1, 30), "shards": expected.shape},
        {"chunks": (16, 5), "shards": (len(expected), 10)},
        {"chunks": expected.shape, "zarr_format": 2},
    ]
    for layout in layouts:
        array = swath.create(tmp_path, shape=expected.shape, dtype=int, overwrite=True, **layout)
        run(write_rows)
        np.testing.assert_array_equal(array[:], expected)
        assert len(swath.open(tmp_path).attrs) == len(expected)
        assert not litter(tmp_path)


@each_way
@isolated
def test_appends_take_turns_and_spare_other_writes(tmp_path, run):
    def append_or_update(writer):
        for turn in range(TURNS):
            if writer == 0:
                stale[:] = turn
            else:
                array.append([100 * writer + turn] * 3)

    array = swath.create(tmp_path, shape=2, dtype=int, chunks=4, shards=64)
    stale = swath.open(tmp_path, "r+")
    run(append_or_update)
    values = swath.open(tmp_path)[:]
    assert values[:2].tolist() == [TURNS - 1] * 2
    appended = [[100 * writer + turn] * 3 for writer in range(1, WRITERS) for turn in range(TURNS)]
    assert sorted(values[2:].reshape(-1, 3).tolist()) == appended


@each_way
@isolated
def test_of_those_that_create_one_array_just_one_succeeds(tmp_path, run):
    def create(writer):
        for turn in range(TURNS):
            try:
                swath.create(tmp_path / str(turn), data=np.full(8, writer + 1), chunks=2)
            except FileExistsError:
                continue
            (tmp_path / f"{turn} by {writer + 1}").touch()

    run(create)
    for turn in range(TURNS):
        [value] = set(swath.open(tmp_path / str(turn))[:].tolist())
        assert [path.name for path in tmp_path.glob(f"{turn} by *")] == [f"{turn} by {value}"]


@each_way
@isolated
def test_overwrites_take_turns_and_an_array_is_always_there(tmp_path, run):
    def overwrite(writer):
        for _ in range(TURNS):
            swath.create(path, data=np.full(8, writer + 1), chunks=2, overwrite=True, sync=False)
            assert swath.open(path).shape == (8,)

    path = tmp_path / "a"
    overwrite(0)
    run(overwrite)
    assert len(set(swath.open(path)[:].tolist()) - {0}) == 1
    assert not litter(tmp_path)


@pytest.mark.parametrize("cache", [None, "10MB"])
@isolated
def test_a_reader_racing_a_writer_sees_only_finished_writes(tmp_path, cache):
    def version(step):
        """Values that differ in how well they compress, so that the chunks move about."""
        return noise % (2 << step % 20) + (step << 32)

    def write():
        for step in range(1, 301):
            array[:] = version(step)

    noise = np.random.default_rng(0).integers(2**30, size=(32, 256))
    # With no checksum, a chunk read through another version's index could pass for values.
    layout = {"chunks": (4, 256), "shards": (32, 256), "compressors": "lz4"}
    array = swath.create(tmp_path, data=version(0), sync=False, **layout)
    reader, writer, seen = swath.open(tmp_path, cache=cache), fork(write), 0
    for rows in itertools.cycle([slice(None), slice(5, 7), slice(20, 32)]):
        has_ended = os.waitpid(writer, os.WNOHANG)[0] == writer
        values = reader[rows]
        step = values[0, 0] >> 32
        assert step >= seen
        np.testing.assert_array_equal(values, version(seen := step)[rows])
        if has_ended:
            break
    assert seen == 300


@pytest.mark.parametrize("cache", [None, "10MB"])
def test_a_long_lived_reader_sees_files_rewritten_in_place_or_removed(tmp_path, cache):
    layout = {"chunks": 4, "shards": 8, "compressors": None}
    swath.create(tmp_path / "a", data=np.arange(1, 9), **layout)
    swath.create(tmp_path / "b", data=[0, 0, 0, 0, 4, 3, 2, 1], **layout)
    reader = swath.open(tmp_path / "a", cache=cache)
    assert reader[:].tolist() == list(range(1, 9))
    (tmp_path / "a/c/0").write_bytes((tmp_path / "b/c/0").read_bytes())
    assert reader[:].tolist() == [0, 0, 0, 0, 4, 3, 2, 1]
    (tmp_path / "a/c/0").unlink()
    assert not reader[:].any()


@isolated
def test_a_child_forked_amid_reads_and_writes_works(tmp_path):
    def keep_busy(work):
        while not is_done.is_set():
            work()

    def read():
        assert (cached[1:] == values[1:]).all()
        assert (array[1:] == values[1:]).all()

    def use(number):
        signal.alarm(20)
        read()
        array[0, number] = -1

    # So little memory that a reader in the parent holds all of it.
    swath.configure(threads=4, memory="4MB", sync=False)
    values = np.arange(2**19).reshape(4, -1)
    array = swath.create(tmp_path, data=values, chunks=(1, 2**17), shards=(2, 2**17))
    cached, is_done = swath.open(tmp_path, cache="2MB"), threading.Event()
    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(keep_busy, work) for work in (read, lambda: array.__setitem__((0, -1), 7))]
        try:
            for number in range(20):
                assert wait(fork(use, number)) == 0
        finally:
            is_done.set()
    assert [one.result() for one in busy] == [None, None]
    assert array[0, :21].tolist() == [-1] * 20 + [20]

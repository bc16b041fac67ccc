"""How time grows with ten times the work, and falls with more threads: `python -m bench.growth`."""

import os
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import swath

from . import data
from .report import format_seconds

Work = Callable[[], object]


def chunks_in_shards(path: Path, scale: int) -> Work:
    array = swath.create(path, data=_ramp(scale * 160_000), chunks=16, shards=16_000, compressors="zstd")
    return lambda: array[...]


def chunk_files(path: Path, scale: int) -> Work:
    array = swath.create(path, data=_ramp(scale * 16_000), chunks=16, compressors="zstd")
    return lambda: array[...]


def chunks_written(path: Path, scale: int) -> Work:
    values = _ramp(scale * 160_000)
    array = swath.create(path, data=values, chunks=16, shards=16_000, compressors="zstd")
    return lambda: array.__setitem__(..., values)


def points(path: Path, scale: int) -> Work:
    array = swath.create(path, data=_ramp(10**6).reshape(1000, 1000), chunks=100, compressors=None)
    picked = tuple(np.random.default_rng(0).integers(1000, size=(2, scale * 100_000)))
    return lambda: array[picked]


def patches(path: Path, scale: int) -> Work:
    array = swath.create(path, data=_ramp(10**6).reshape(1000, 1000), chunks=100, compressors=None)
    origins = np.random.default_rng(0).integers(990, size=(scale * 2000, 2))
    return lambda: array.read_patches(origins, (8, 8))


def records(path: Path, scale: int) -> Work:
    _write_records(path, scale * 20_000)
    return lambda: swath.array_record.ArrayRecordReader(path).read_all()


def record_files(path: Path, scale: int) -> Work:
    path.mkdir()
    files = [path / str(at) for at in range(scale * 200)]
    for file in files:
        _write_records(file, 1)
    return lambda: len(swath.array_record.ArrayRecordDataSource(files))


def _ramp(count: int) -> np.ndarray:
    return np.arange(1, count + 1, dtype="int32")


def _write_records(path: Path, count: int) -> None:
    with swath.array_record.ArrayRecordWriter(path) as writer:
        for at in range(count):
            writer.write(b"record %d" % at)


def _best(work: Work) -> float:
    return min(timeit.repeat(work, number=1, repeat=5))


def _row(name: str, first: float, second: float, ratio: float) -> None:
    print(f"| {name} | {format_seconds(first)} | {format_seconds(second)} | {ratio:.1f}x |")


def main(folder: Path) -> None:
    swath.configure(sync=False)
    print("| Ten times the | Before | After | Growth |\n|---|--:|--:|--:|")
    for case in chunks_in_shards, chunk_files, chunks_written, points, patches, records, record_files:
        small, large = (_best(case(folder / f"{case.__name__}{scale}", scale)) for scale in (1, 10))
        _row(case.__name__.replace("_", " "), small, large, large / small)

    volume, cores = data.volume(), os.cpu_count() or 1
    array = swath.create(folder / "volume", data=volume)
    print(f"\n| Default codec | 1 thread | {cores} threads | Speed-up |\n|---|--:|--:|--:|")
    for name, work in {
        "write volume": lambda: array.__setitem__(..., volume),
        "read volume": lambda: array[...],
        "48³ patch": lambda: array[30:78, 30:78, 30:78],
    }.items():
        one, every = (swath.configure(threads=threads) and _best(work) for threads in (1, cores))
        _row(name, one, every, one / every)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))

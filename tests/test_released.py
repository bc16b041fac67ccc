"""Files that a release wrote, which every later one must read.

`python tests/test_released.py` adds those of the current version. Never rewrite the old ones.
"""

from pathlib import Path

import numpy as np
import pytest
import swath
from swath.array_record import ArrayRecordReader, ArrayRecordWriter

DATA = Path(__file__).parent / "data"
RECORDS = [b"", b"one", b"many words " * 500, bytes(range(256))]
LAYOUTS = {
    "v3.zarr": {"chunks": (1, 4096)},
    "sharded.zarr": {"chunks": (1, 4096), "shards": (8, 4096)},
    "v2.zarr": {"chunks": (2, 4096), "zarr_format": 2},
}


def values():
    """Rows that the default codec stores in different ways. They owe nothing to a random generator."""
    at = np.arange(4096, dtype="u8")
    noise = (at**3 * 2654435761 + at**2 * 40503) // 1021
    rows = [1000 + noise % 13 + noise // 13 % 7, at, at // 500, noise % 2, 0 * at, 0 * at + 7]
    return np.array(rows).astype("u2")


each_release = pytest.mark.parametrize("release", sorted(DATA.glob("[0-9]*")), ids=lambda path: path.name)


@each_release
@pytest.mark.parametrize("name", LAYOUTS)
def test_its_arrays_are_read(release, name):
    array = swath.open(release / name)
    np.testing.assert_array_equal(array[:], values(), strict=True)
    np.testing.assert_array_equal(array[:, 3000:3010], values()[:, 3000:3010])
    assert dict(array.attrs) == {"units": "K"}


@each_release
def test_its_records_are_read(release):
    assert ArrayRecordReader(release / "records.array_record").read_all() == RECORDS


def test_the_first_release_is_among_them():
    assert (DATA / "0.1.0").is_dir()


if __name__ == "__main__":
    folder = DATA / swath.__version__
    folder.mkdir(parents=True)
    for name, layout in LAYOUTS.items():
        swath.create(folder / name, data=values(), attributes={"units": "K"}, **layout)
    with ArrayRecordWriter(folder / "records.array_record") as writer:
        for record in RECORDS:
            writer.write(record)

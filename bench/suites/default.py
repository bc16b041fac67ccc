"""swath's default codec against zarr-python's default, zstd, in the same chunks and shards."""

from bench import Suite, Target
from bench.arrays import BULK_PEERS, EMBEDDINGS, FIELD, LABELS, PACKAGES, VOLUME
from bench.arrays.cases import read, read_each, write

suite = Suite(
    "Sharded Zarr, default codecs",
    peers=BULK_PEERS,
    packages=PACKAGES,
    target=Target(mean=3, least=1.5, size=1),
    position=20,
)

for stored, patch, plane in [
    (VOLUME, (48, 48, 48), (1, None, None)),
    (FIELD, (48, 48, 48), (1, None, None)),
    (LABELS, (48, 48, 48), (1, None, None)),
    (EMBEDDINGS, (48, 48), (1024, None)),
]:
    layout, name = stored.but(codec="auto"), stored.data.__name__
    suite.add("writes", f"write {name}", write, layout)
    suite.add("whole reads", f"read {name}", read, layout)
    suite.add("patches", f"patch of {name}", read_each, layout, patch, count=12)
    suite.add("planes", f"plane of {name}", read_each, layout, plane, count=4)

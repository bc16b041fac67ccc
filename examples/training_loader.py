"""A training loader: patches of a volume, at places that a record file labels, from worker processes.

`Patches` is a map-style dataset. Grain runs it here; PyTorch's `DataLoader` takes it as it is, and
reads each batch with `__getitems__`.
"""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grain
import numpy as np
import swath
from absl import app
from swath.array_record import ArrayRecordDataSource, ArrayRecordWriter

PATCH = (16, 16, 16)


class Patches:
    """Labelled patches. It pickles as two locations, and works after `fork` too."""

    def __init__(self, folder: Path) -> None:
        self.volume = swath.open(folder / "volume.zarr")
        self.labels = ArrayRecordDataSource(folder / "labels-*.array_record")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        labels = [json.loads(record) for record in self.labels.__getitems__(indices)]
        # One call, in which a chunk that several patches touch is decoded once.
        patches = self.volume.read_patches([label["origin"] for label in labels], PATCH)
        return [
            {"patch": patch, "has_cell": label["has_cell"]}
            for patch, label in zip(patches, labels, strict=True)
        ]


def prepare(folder: Path) -> None:
    """Write a noisy volume with a bright cell at every other labelled place."""
    rng = np.random.default_rng(0)
    volume = rng.poisson(100, (64, 128, 128)).astype("uint16")
    origins = rng.permutation(list(np.ndindex(4, 8, 8))) * PATCH
    for part, share in enumerate(np.split(origins, 2)):
        writer = ArrayRecordWriter(folder / f"labels-{part}.array_record", "group_size:1")
        for number, (z, y, x) in enumerate(share.tolist()):
            has_cell = number % 2 == 0
            volume[z + 4 : z + 12, y + 4 : y + 12, x + 4 : x + 12] += 200 * has_cell
            writer.write(json.dumps({"origin": [z, y, x], "has_cell": has_cell}).encode())
        writer.close()
    swath.create(folder / "volume.zarr", data=volume, chunks=(32, 32, 32), shards="auto")


def train(patches: Patches) -> tuple[int, int]:
    """One epoch. Returns how many patches were told right, and how many were seen."""
    batches = grain.MapDataset.source(patches).shuffle(seed=0).batch(32).to_iter_dataset()
    # Small batches go by pipe. Grain frees shared memory in the background, and may not be done at exit.
    options = grain.experimental.DatasetOptions(min_shm_size=1 << 20)
    batches = grain.experimental.WithOptionsIterDataset(batches, options)
    right = seen = 0
    for batch in batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=2)):
        guesses = batch["patch"].mean(axis=(1, 2, 3)) > 112  # In place of a model.
        right += int((guesses == batch["has_cell"]).sum())
        seen += len(guesses)
    return right, seen


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        right, seen = train(Patches(Path(folder)))
    print(f"{right} of {seen} patches of {PATCH} told right")
    assert right == seen == 256


if __name__ == "__main__":
    app.run(main)  # Grain's workers need its flags parsed.

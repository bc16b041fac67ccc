"""Store a photograph as a sharded array, cut patches from it, and compare with zarr-python."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import skimage.data
import swath
import zarr

PATCH = (224, 224, 3)


def best_time(work):
    return min(timeit.repeat(work, number=1, repeat=5))


def main(folder: Path) -> None:
    image = skimage.data.retina()  # A photograph by Mikael Häggström, CC0, that scikit-image bundles.
    origins = np.random.default_rng(0).integers(np.subtract(image.shape, PATCH) + 1, size=(64, 3))
    boxes = [tuple(map(slice, origin, origin + PATCH)) for origin in origins]
    layout = {"chunks": (128, 128, 3), "shards": (768, 768, 3), "overwrite": True}
    ours, theirs = folder / "swath.zarr", folder / "zarr-python.zarr"

    # Each library uses its default codec. zarr-python never waits for the disk, so swath doesn't here.
    write = (
        best_time(lambda: swath.create(ours, data=image, sync=False, **layout)),
        best_time(lambda: zarr.create_array(theirs, data=image, **layout)),
    )
    array, peer = swath.open(ours), zarr.open_array(theirs, mode="r")
    read = best_time(lambda: array[...]), best_time(lambda: peer[...])
    patches = (
        best_time(lambda: array.read_patches(origins, PATCH)),
        best_time(lambda: [peer[box] for box in boxes]),
    )

    np.testing.assert_array_equal(array.read_patches(origins, PATCH), [image[box] for box in boxes])
    np.testing.assert_array_equal(zarr.open_array(ours, mode="r")[...], image)
    np.testing.assert_array_equal(swath.open(theirs)[...], image)

    print(f"A photograph of shape {image.shape}, {image.nbytes / 1e6:.1f} MB\n")
    print(f"{'':16}{'swath':>10}{'zarr-python':>14}")
    for name, (mine, other) in {"write": write, "read": read, f"{len(boxes)} patches": patches}.items():
        print(f"{name:16}{mine * 1e3:7.1f} ms{other * 1e3:11.1f} ms{other / mine:8.1f}x")
    sizes = [
        sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) for path in (ours, theirs)
    ]
    print(f"{'stored':16}{sizes[0] / 1e6:7.2f} MB{sizes[1] / 1e6:11.2f} MB")
    print("\nEach library read the other's array, and got the photograph back.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))

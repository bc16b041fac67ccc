"""Runs a job that does not fit in a worker's memory, and prints how much less swath made it spill."""

import dask
import dask.array as da
import swath
from distributed import Client, LocalCluster, wait


def main() -> None:
    # The worker keeps 40 MB of arrays in memory, and spills the rest.
    dask.config.set({"distributed.worker.memory.target": 0.02})
    with (
        LocalCluster(n_workers=1, memory_limit="2GB", host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        swath.dask.install(client)

        photons = da.random.default_rng(0).poisson(5, (128, 256, 512), chunks=(8, -1, -1)).persist()
        wait(photons)
        print(f"mean count: {photons.mean().compute():.3f}")

        stats = swath.dask.stats(client)
        print(f"spilled {stats.plain_nbytes / 1e6:.0f} MB of arrays as {stats.sent_nbytes / 1e6:.1f} MB")
        print(f"in {stats.encode_seconds:.2f} s, and read them back in {stats.decode_seconds:.2f} s")


if __name__ == "__main__":
    main()

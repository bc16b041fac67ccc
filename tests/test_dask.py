"""`swath.dask`, through Dask's protocol and on real clusters on loopback."""

import asyncio
import subprocess
import sys

import dask
import dask.array as da
import msgpack
import numpy as np
import pytest
import swath
from distributed import Client, LocalCluster, Nanny, Scheduler, Worker, protocol, wait
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8 as loopback")

COUNTS = np.random.default_rng(0).poisson(300, (512, 1024)).astype("uint16")
ZEROS = np.zeros(1 << 18)


def connection(sender="127.0.0.2", recipient="127.0.0.3"):
    ends = {"sender": {"address": f"tcp://{sender}:1"}, "recipient": {"address": f"tcp://{recipient}:2"}}
    return {**ends, "compression": "lz4"}


def send(value, **hosts):
    """What arrives, its header, and the size of its frames."""
    frames = protocol.dumps({"data": protocol.to_serialize(value)}, context=connection(**hosts))
    got = protocol.loads([memoryview(frame).tobytes() for frame in frames])["data"]
    return got, msgpack.loads(frames[1]), sum(memoryview(frame).nbytes for frame in frames[2:])


@pytest.fixture
def installed():
    swath.dask.install()
    yield
    swath.dask.uninstall()


@pytest.mark.usefixtures("installed")
class TestProtocol:
    def test_arrays_shrink_and_are_counted(self):
        before = swath.dask.stats()
        got, _, nbytes = send(COUNTS)
        after = swath.dask.stats()
        assert_array_equal(got, COUNTS, strict=True)
        assert nbytes < 0.6 * COUNTS.nbytes
        assert after.arrays - before.arrays == 1
        assert after.saved_nbytes - before.saved_nbytes == COUNTS.nbytes - nbytes
        assert after.encode_seconds > before.encode_seconds
        assert after.decode_seconds > before.decode_seconds

    def test_dask_does_not_compress_the_frames_again(self):
        swath.dask.install(link_speed=np.inf)
        assert send(ZEROS)[2] == ZEROS.nbytes
        got, _, nbytes = send({"a": ZEROS, "b": "text", "c": [ZEROS]})
        assert nbytes > 2 * ZEROS.nbytes
        assert (got["b"], got["c"][0].shape) == ("text", ZEROS.shape)

    def test_nothing_is_compressed_within_a_host(self):
        assert send(ZEROS, recipient="127.0.0.2")[2] == ZEROS.nbytes

    @pytest.mark.parametrize(
        "value",
        [
            np.array([{"a": 1}, None]),
            np.array(["a", "bc"], np.dtypes.StringDType()),
            np.ma.masked_array([1, 2], [True, False]),
            np.float32(3),
        ],
        ids=lambda value: type(value).__name__,
    )
    def test_what_swath_declines_takes_dasks_path(self, value):
        got, header, _ = send(value)
        assert b"swath" not in header.get("type-serialized", b"")
        assert (type(got), got.tolist()) == (type(value), value.tolist())

    def test_spills_load_across_install_and_uninstall(self):
        during = protocol.serialize_bytes(COUNTS)
        swath.dask.uninstall()
        outside = protocol.serialize_bytes(COUNTS)
        assert len(during) < 0.7 * len(outside)
        assert_array_equal(protocol.deserialize_bytes(during), COUNTS)
        swath.dask.install()
        assert_array_equal(protocol.deserialize_bytes(outside), COUNTS)

    def test_a_damaged_spill_is_an_error(self):
        spilled = bytearray(protocol.serialize_bytes(COUNTS))
        spilled[len(spilled) // 2] ^= 1
        with pytest.raises(swath.CorruptError):
            protocol.deserialize_bytes(spilled)

    def test_a_bad_link_speed_changes_nothing(self):
        with pytest.raises(ValueError, match="link_speed"):
            swath.dask.install(link_speed=0)
        assert send(ZEROS)[2] < 1000


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers on 127.0.0.2. Connections to them start from 127.0.0.1, so they count as another host."""
    with (
        dask.config.set({"temporary-directory": str(tmp_path_factory.mktemp("dask"))}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.2",
            protocol="tcp",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.2:0"},
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        swath.dask.install(client)
        yield client
        swath.dask.uninstall(client)


def saved_by(client, worker):
    return client.run(swath.dask.stats, workers=[worker])[worker].saved_nbytes


def assert_compresses(client, worker):
    before = saved_by(client, worker)
    assert_array_equal(client.submit(np.copy, COUNTS, workers=worker, pure=False).result(), COUNTS)
    assert saved_by(client, worker) - before > 0.4 * COUNTS.nbytes


def spread(client):
    """`COUNTS` eight times, in chunks that alternate between the workers."""
    workers = list(client.nthreads())
    parts = [client.submit(np.add, COUNTS, i, workers=workers[i % 2], pure=False) for i in range(8)]
    array = da.concatenate([da.from_delayed(part, COUNTS.shape, COUNTS.dtype) for part in parts])
    return array, np.concatenate([COUNTS + i for i in range(8)])


@pytest.mark.parametrize("operation", ["tasks", "p2p", "shuffle"])
def test_rechunks_and_shuffles_move_fewer_bytes(client, operation):
    array, expected = spread(client)
    before = swath.dask.stats(client)
    if operation == "shuffle":
        rows = np.random.default_rng(0).permutation(len(expected))
        array, expected = array.shuffle(rows.reshape(8, -1).tolist(), axis=0), expected[rows]
    else:
        array = array.rechunk((-1, 256), method=operation)
    array = array.persist()
    wait(array)
    assert swath.dask.stats(client).saved_nbytes > before.saved_nbytes
    assert_array_equal(array.compute(), expected, strict=True)


def test_spills_shrink_and_outlive_install_and_uninstall(client):
    worker = next(iter(client.nthreads()))

    def spill():
        future = client.submit(np.copy, COUNTS, workers=worker, pure=False)
        wait(future)

        def evict(dask_worker, key=future.key):
            while dask_worker.data.fast:
                dask_worker.data.evict()
            return dask_worker.data.slow.data.weight_by_key[key].disk

        return future, client.run(evict, workers=[worker])[worker]

    during, small = spill()
    swath.dask.uninstall(client)
    outside, large = spill()
    assert small < 0.7 * large
    assert_array_equal(during.result(), COUNTS)
    swath.dask.install(client)
    assert_array_equal(outside.result(), COUNTS)


def test_a_client_that_never_imported_swath_gets_its_results(client):
    code = f"""
import sys, distributed, numpy
with distributed.Client({client.scheduler.address!r}) as client:
    assert "swath" not in sys.modules
    assert client.submit(numpy.ones, 1 << 18).result().sum() == 1 << 18
    assert "swath.dask" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_workers_that_join_or_restart_later_compress(client, cluster):
    early = set(client.nthreads())
    cluster.scale(3)
    client.wait_for_workers(3)
    (late,) = set(client.nthreads()) - early
    assert_compresses(client, late)
    assert isinstance(cluster.workers[2], Nanny)
    client.restart_workers([late])
    client.wait_for_workers(3)
    (restarted,) = set(client.nthreads()) - early
    assert_compresses(client, restarted)


def test_an_asynchronous_client_whose_workers_share_its_process(tmp_path):
    options = {"host": "127.0.0.2", "protocol": "tcp", "dashboard": False, "dashboard_address": "127.0.0.2:0"}

    async def main():
        async with (
            Scheduler(**options) as scheduler,
            Worker(scheduler.address, local_directory=tmp_path, **options),
            Client(scheduler.address, asynchronous=True) as client,
        ):
            await swath.dask.uninstall(client)
            await swath.dask.install(client)
            async with Worker(scheduler.address, local_directory=tmp_path, **options):
                pass
            before = await swath.dask.stats(client)
            assert_array_equal(await client.submit(np.copy, COUNTS), COUNTS)
            assert (await swath.dask.stats(client)).arrays == before.arrays + 1
            await swath.dask.uninstall(client)
        assert b"swath" not in send(COUNTS)[1]["type-serialized"]

    asyncio.run(main())

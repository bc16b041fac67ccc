"""What swath writes, its peers read, and the reverse."""

import itertools
import json

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import swath
import tensorstore
import zarr
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from strategies import NUMBERS, OTHERS, grids, shapes, transposes, values

pytestmark = pytest.mark.filterwarnings("ignore")

ZARRS = {"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "codec_pipeline.strict": True}
# Python 3.11 gets zarr-python 3.1, which lacks some features and miswrites a few rare layouts.
IS_OLD_ZARR = zarr.__version__.startswith("3.1.")
needs_recent_zarr = pytest.mark.skipif(IS_OLD_ZARR, reason="needs a later zarr-python than 3.1")


def codec(name, **configuration):
    return {"name": name, "configuration": configuration}


def blosc(cname, shuffle, typesize, blocksize=0):
    return codec("blosc", cname=cname, clevel=3, shuffle=shuffle, typesize=typesize, blocksize=blocksize)


def in_tensorstore(path, **options):
    driver = "zarr" if (path / ".zarray").exists() else "zarr3"
    return tensorstore.open(
        {"driver": driver, "kvstore": {"driver": "file", "path": f"{path}/"}, **options}
    ).result()


def read_with(peer, path):
    if peer == "tensorstore":
        return in_tensorstore(path).read().result()
    with zarr.config.set(ZARRS if peer == "zarrs" else {}):
        return zarr.open_array(path, mode="r")[...]


def write_with(peer, path, data):
    if peer == "tensorstore":
        return in_tensorstore(path, context={"file_io_sync": False}).write(data).result()
    with zarr.config.set(ZARRS if peer == "zarrs" else {}):
        zarr.open_array(path, mode="r+")[...] = data


def exchange(path, data, peers, **options):
    """Each peer reads swath's chunks and then writes its own, which swath reads and updates."""
    array = swath.create(path, data=data, overwrite=True, sync=False, **options)
    for peer in peers:
        assert_array_equal(read_with(peer, path), data, err_msg=peer)
        data = np.flip(data).copy() if data.ndim else data
        write_with(peer, path, data)
        assert_array_equal(swath.open(path)[...], data, err_msg=peer)
        if data.size > 1:
            array[(0,) * data.ndim] = data[(0,) * data.ndim] = data.flat[-1]


CORE_COMPRESSORS = [
    "auto",
    None,
    "zstd",
    "gzip",
    "blosc",
    ["zstd", "crc32c"],
    codec("zstd", level=-3, checksum=True),
]


@given(
    shape=shapes.filter(lambda shape: shape and all(shape)), dtype=st.sampled_from(NUMBERS), data=st.data()
)
def test_core_arrays_pass_between_all_peers(tmp_path, shape, dtype, data):
    grid = data.draw(grids(shape))
    if grid["shards"]:
        grid["shards"] = {
            "shape": grid["shards"],
            "index_location": data.draw(st.sampled_from(["start", "end"])),
        }
    exchange(
        tmp_path,
        values(shape, dtype),
        [data.draw(st.sampled_from(["zarr", "tensorstore", "zarrs"]))],
        compressors=data.draw(st.sampled_from(CORE_COMPRESSORS)),
        filters=data.draw(st.none() | transposes(len(shape))),
        serializer=codec("bytes", endian=data.draw(st.sampled_from(["little", "big"]))),
        chunk_key_encoding=data.draw(st.sampled_from([None, "v2", {"name": "default", "separator": "."}])),
        fill_value=data.draw(st.sampled_from([0, 1])),
        **grid,
    )


@given(
    shape=shapes, dtype=st.sampled_from(NUMBERS + OTHERS), zarr_format=st.sampled_from([2, 3]), data=st.data()
)
def test_every_type_passes_between_swath_and_zarr_python(tmp_path, shape, dtype, zarr_format, data):
    options = data.draw(grids(shape))
    if zarr_format == 2:
        options.update(shards=None, order=data.draw(st.sampled_from("CF")))
        options["chunk_key_encoding"] = {"name": "v2", "separator": data.draw(st.sampled_from("./"))}
        if dtype != "T" and data.draw(st.booleans()):
            dtype = np.dtype(dtype).newbyteorder(">")
    if not shape:
        options["shards"] = None
    want = values(shape, dtype)
    assume(
        not (
            IS_OLD_ZARR and (want.dtype.str.startswith(">U") or (want.dtype.kind == "V" and zarr_format == 3))
        )
    )
    options.update(zarr_format=zarr_format, fill_value=values((), dtype, seed=1)[()], overwrite=True)

    theirs = zarr.create_array(tmp_path, shape=shape, dtype=want.dtype, **options)
    theirs[...] = want
    ours = swath.open(tmp_path)
    assert_array_equal(ours[...], want, strict=True)
    assert (ours.chunks, ours.shards, ours.fill_value) == (theirs.chunks, theirs.shards, theirs.fill_value)

    swath.create(tmp_path, data=want, sync=False, **options)
    theirs = zarr.open_array(tmp_path)
    assert_array_equal(theirs[...], want)
    assert (theirs.dtype, np.array(theirs.fill_value, want.dtype)[()]) == (want.dtype, ours.fill_value)


def kinds_of_data():
    rng = np.random.default_rng(0)
    yield rng.poisson(300, (40, 100, 100)).astype("u2")
    yield np.cumsum(rng.normal(size=(300, 700)), axis=1)
    yield np.repeat(rng.integers(2**40, size=(50, 70)), 100, axis=1)
    yield rng.integers(256, size=700_001, dtype="u1")
    yield rng.normal(size=(999, 77)).astype("f4")
    yield np.arange(5, dtype="c16")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("data", list(kinds_of_data()), ids=lambda data: data.dtype.name)
def test_default_arrays_pass_between_all_peers(tmp_path, data, zarr_format):
    for peer in ["zarr", "tensorstore", "zarrs"]:
        exchange(tmp_path, data, [peer], zarr_format=zarr_format)


def test_items_larger_than_a_sample_are_stored_right(tmp_path):
    exchange(tmp_path, np.array(["ab" * 9000, "", "c" * 18000] * 4), ["zarr"])


@pytest.mark.parametrize("cname", ["blosclz", "lz4", "lz4hc", "zlib", "zstd", "snappy"])
def test_blosc_passes_with_each_codec_and_shuffle(tmp_path, cname):
    shuffles = ["noshuffle", "shuffle", "bitshuffle"]
    for data, shuffle in zip(itertools.cycle(kinds_of_data()), shuffles * 3, strict=False):
        compressor = blosc(cname, shuffle, data.itemsize, blocksize=0 if data.ndim % 2 else 5000)
        peer = "tensorstore" if cname == "snappy" else "zarr"
        exchange(tmp_path, data, [peer], chunks=data.shape, compressors=compressor)


NUMCODECS = {
    "zlib": ("i4", {"level": 3}),
    "gzip": ("i4", {}),
    "bz2": ("i4", {}),
    "lzma": ("i4", {}),
    "lz4": ("i4", {}),
    "zstd": ("i4", {}),
    "blosc": ("i4", {"cname": "lz4", "shuffle": -1}),
    "shuffle": ("i4", {"elementsize": 4}),
    "crc32": ("i4", {}),
    "crc32c": ("i4", {"location": "start"}),
    "adler32": ("i4", {"location": "end"}),
    "fletcher32": ("i4", {}),
    "jenkins_lookup3": ("i4", {"initval": 7}),
    "delta": ("i4", {"dtype": "<i4", "astype": "<i2"}),
    "fixedscaleoffset": ("f8", {"offset": 3, "scale": 4, "dtype": "<f8", "astype": "<i2"}),
    "quantize": ("f4", {"digits": 1, "dtype": "<f4"}),
    "bitround": ("f4", {"keepbits": 10}),
    "astype": ("i8", {"encode_dtype": "<u2", "decode_dtype": "<i8"}),
    "packbits": ("?", {}),
    "pcodec": ("f4", {}),
}


@pytest.mark.parametrize("name", NUMCODECS)
def test_numcodecs_pass_in_both_versions(tmp_path, name):
    dtype, settings = NUMCODECS[name]
    data, given = values((30, 21), dtype), numcodecs.get_codec({"id": name, **settings})
    exchange(tmp_path, data, ["zarr"], chunks=(16, 8), zarr_format=2, filters=given, compressors=None)
    is_filter = name in ("delta", "fixedscaleoffset", "quantize", "bitround", "astype", "packbits")
    role = "filters" if is_filter else "serializer" if name == "pcodec" else "compressors"
    exchange(tmp_path, data, ["zarr"], chunks=(16, 8), **{role: codec(f"numcodecs.{name}", **settings)})


@pytest.mark.parametrize(
    "settings",
    [{"format": 2}, {"format": 3, "filters": [{"id": 3, "dist": 4}, {"id": 33, "preset": 1}]}],
    ids=["alone", "raw"],
)
def test_other_lzma_containers_pass(tmp_path, settings):
    exchange(tmp_path, values((50,), "i4"), ["zarr"], zarr_format=2, compressors=numcodecs.LZMA(**settings))


def test_filters_see_fortran_order_and_big_endian_as_numcodecs_does(tmp_path):
    data = values((9, 10), ">i4")
    exchange(
        tmp_path,
        data,
        ["zarr"],
        chunks=(4, 7),
        zarr_format=2,
        order="F",
        filters=numcodecs.Delta(">i4", ">i2"),
    )


def test_categories_pass_in_v2(tmp_path):
    data, given = np.array(["é", "", "male", "é"]), numcodecs.Categorize(["male", "é"], "<U4", ">u2")
    exchange(tmp_path, data, ["zarr"], chunks=(3,), zarr_format=2, filters=given)


def sharding(chunk_shape, *codecs, **more):
    return codec("sharding_indexed", chunk_shape=chunk_shape, codecs=list(codecs), **more)


@pytest.mark.parametrize(
    ("dtype", "peers", "options"),
    [
        (
            "i2",
            ["zarr", "tensorstore", "zarrs"],
            {"shards": (12, 8), "serializer": sharding([3, 2], "bytes", "zstd")},
        ),
        ("T", ["zarr"], {"shards": (12, 8), "serializer": sharding([3, 2], "vlen-utf8")}),
        ("i2", ["zarr"], {"serializer": sharding([3, 2], "bytes"), "compressors": "gzip"}),
        (
            "i2",
            ["tensorstore"],
            {"filters": codec("transpose", order=[1, 0]), "serializer": sharding([2, 3], "bytes")},
        ),
        (
            "i2",
            ["tensorstore"],
            {
                "serializer": sharding(
                    [3, 2],
                    "bytes",
                    index_codecs=[codec("transpose", order=[2, 0, 1]), codec("bytes", endian="big")],
                )
            },
        ),
        pytest.param(
            "i2",
            ["zarr"],
            {"filters": [codec("numcodecs.delta"), codec("transpose", order=[1, 0])]},
            marks=needs_recent_zarr,
        ),
        pytest.param(
            "f4",
            ["zarr"],
            {"filters": codec("scale_offset", offset=2, scale=4), "serializer": sharding([3, 2], "bytes")},
            marks=needs_recent_zarr,
        ),
    ],
    ids=[
        "nested",
        "nested strings",
        "codec after",
        "transpose before",
        "odd index",
        "transpose after filter",
        "filter before",
    ],
)
def test_unusual_chains_pass(tmp_path, dtype, peers, options):
    exchange(tmp_path, values((17, 11), dtype), peers, **{"chunks": (6, 4), "compressors": None, **options})


def test_codec_objects_are_stored_as_zarr_python_stores_them(tmp_path):
    for compressors in [zarr.codecs.BloscCodec(), [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()], None]:
        options = {
            "shape": (8,),
            "dtype": "f4",
            "chunks": (2,),
            "shards": (4,),
            "compressors": compressors,
            "overwrite": True,
        }
        zarr.create_array(tmp_path, **options)
        theirs = json.loads((tmp_path / "zarr.json").read_text())
        assert swath.create(tmp_path, **options).metadata["codecs"] == theirs["codecs"]


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e3m4", "int4"]
)
def test_narrow_types_pass_to_tensorstore(tmp_path, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    for fill in [-2] if name == "int4" else [-1.5, np.nan]:
        array = swath.create(tmp_path, shape=(6,), dtype=name, chunks=(3,), fill_value=fill, overwrite=True)
        array[:3] = [1, 2, -4]
        want = np.array([1, 2, -4, fill, fill, fill], "f4")
        assert swath.open(tmp_path).dtype == dtype
        assert_array_equal(swath.open(tmp_path)[...].astype("f4"), want)
        assert_array_equal(read_with("tensorstore", tmp_path).astype("f4"), want)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_bytes_of_varying_length_pass(tmp_path, zarr_format):
    data = np.array([b"", b"\0a\0", b"\xff" * 300, b"x"], object)
    exchange(tmp_path, data, ["zarr"], chunks=(3,), zarr_format=zarr_format)


@needs_recent_zarr
@pytest.mark.parametrize(
    "grid", [{"chunks": [[2, 2, 2, 4], [3, 5]]}, {"chunks": (2, 1), "shards": [[2, 8], [3, 5]]}]
)
def test_rectilinear_grids_are_read_and_updated(tmp_path, grid):
    want = values((10, 8), "i4")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(tmp_path, shape=want.shape, dtype="i4", **grid)[...] = want
        array = swath.open(tmp_path, "r+")
        assert_array_equal(array[::-3, [7, 0, 4]], want[::-3, [7, 0, 4]])
        array[1:8, 2:4] = want[1:8, 2:4] = -1
        assert_array_equal(zarr.open_array(tmp_path)[...], want)

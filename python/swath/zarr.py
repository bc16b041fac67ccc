"""The engine as zarr-python's codec pipeline.

    zarr.config.set({"codec_pipeline.path": "swath.zarr.CodecPipeline"})

zarr-python imports this module whenever it opens its first array, so the module uses only its
public names until the pipeline is selected.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
import zarr
import zarr.abc.codec

from swath import _dtypes, _swath
from swath._zarr_stores import Address, address_of

__all__ = ["CodecPipeline"]

T = TypeVar("T")

# A hop to a thread and back costs about as much as decoding this many bytes.
_HOP_NBYTES = 128 << 10
# Up to this many, work holds up an event loop that has nothing else to do for a few milliseconds.
_BRIEF_NBYTES = 8 << 20
_PRESENT, _MISSING = {"status": "present"}, {"status": "missing"}

# The remote folders in which the engine has found an array, by hash: an address holds credentials.
_reached: set[int] = set()
_on_threads: set[_swath.BatchRequest] = set()


@dataclass(frozen=True)
class CodecPipeline(zarr.abc.codec.CodecPipeline):
    """Reads and writes an array's chunks in the engine, with any selection and data type.

    zarr-python's own pipeline does the work where the engine cannot: in stores that only Python can
    reach, and with codecs, types or buffers from other packages.
    """

    _theirs: Any
    _metadata: Any = field(compare=False, repr=False)
    _store: Any = field(compare=False, repr=False)
    _opened: dict[str, tuple[Address, _swath.StoredChunks | None]] = field(
        default_factory=dict, compare=False, repr=False
    )

    @classmethod
    def from_array_metadata_and_store(cls, array_metadata: Any, store: Any) -> Self:
        """The pipeline of one array. Nothing is opened yet."""
        from zarr.core.array import create_codec_pipeline

        return cls(create_codec_pipeline(array_metadata), array_metadata, store)

    @classmethod
    def from_codecs(cls, codecs: Iterable[Any], **options: Any) -> Any:
        """zarr-python's own pipeline: the engine needs a store."""
        from zarr.core.codec_pipeline import BatchedCodecPipeline

        return BatchedCodecPipeline.from_codecs(codecs, **options)

    async def read(self, batch_info: Iterable[Any], out: Any, drop_axes: tuple[int, ...] = ()) -> Any:
        """Fill `out`, and say of each stored object whether it exists."""
        batch, result = list(batch_info), out.as_ndarray_like()
        chunks = await self._chunks(batch) if isinstance(result, np.ndarray) else None
        if chunks is None or (request := chunks.request(batch, drop_axes)) is None:
            return await self._theirs.read(batch, out, drop_axes)

        dtype = _dtypes.from_spelling(chunks.dtype)
        target = result if result.dtype == dtype else None
        if not chunks.is_remote and (request.work <= _HOP_NBYTES or _may_block(request)):
            values, missing = request.read(dtype, target)
        else:
            values, missing = await _on_thread(request, lambda: request.read(dtype, target))
        if target is None:
            result[...] = values
        if not missing:
            return (_PRESENT,) * len(batch)
        prefix = self._prefix(batch)
        absent = {prefix + key for key in missing}
        return tuple(_MISSING if entry[0].path in absent else _PRESENT for entry in batch)

    async def write(self, batch_info: Iterable[Any], value: Any, drop_axes: tuple[int, ...] = ()) -> None:
        """Store `value`, which is broadcast to the selection by NumPy's rules."""
        batch, values = list(batch_info), value.as_ndarray_like()
        if not batch:
            return
        # A read-only store is left to refuse in its own words.
        is_ours = isinstance(values, np.ndarray) and not self._store.read_only
        chunks = await self._chunks(batch, to_write=True) if is_ours else None
        if chunks is None or (request := chunks.request(batch, drop_axes)) is None:
            await self._theirs.write(batch, value, drop_axes)
            return

        dtype, keeps_empty = _dtypes.from_spelling(chunks.dtype), batch[0][1].config.write_empty_chunks

        def write() -> None:
            request.write(np.asarray(values, dtype), keeps_empty)

        if not chunks.is_remote and _may_block(request):
            write()
        else:
            await _on_thread(request, write)

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        """The pipeline with its codecs' settings completed."""
        return type(self)(self._theirs.evolve_from_array_spec(array_spec), self._metadata, self._store)

    @property
    def supports_partial_decode(self) -> bool:
        """As in zarr-python's pipeline."""
        return bool(self._theirs.supports_partial_decode)

    @property
    def supports_partial_encode(self) -> bool:
        """As in zarr-python's pipeline."""
        return bool(self._theirs.supports_partial_encode)

    def validate(self, **array: Any) -> None:
        """Raise unless the codecs suit this `shape`, `dtype` and `chunk_grid`."""
        self._theirs.validate(**array)

    def compute_encoded_size(self, byte_length: int, array_spec: Any) -> int:
        """The stored size of a chunk, if the codecs fix it."""
        return int(self._theirs.compute_encoded_size(byte_length, array_spec))

    async def decode(self, chunk_bytes_and_specs: Iterable[Any]) -> Any:
        """Decode chunks that are in memory, with zarr-python's codecs."""
        return await self._theirs.decode(chunk_bytes_and_specs)

    async def encode(self, chunk_arrays_and_specs: Iterable[Any]) -> Any:
        """Encode chunks into memory, with zarr-python's codecs."""
        return await self._theirs.encode(chunk_arrays_and_specs)

    def __iter__(self) -> Iterator[Any]:
        yield from self._theirs

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._theirs, self._metadata, self._store)

    async def _chunks(self, batch: list[Any], to_write: bool = False) -> _swath.StoredChunks | None:
        """The engine's view of the array that `batch` is in, unless it is not the engine's to handle."""
        if not batch or getattr(batch[0][0], "store", None) is not self._store:
            return None
        # Asked each time, because a local store can be moved and the working directory changed.
        prefix = self._prefix(batch)
        address = address_of(self._store, prefix)
        # HTTP has no conditional PUT, without which the engine updates nothing.
        if address is None or (to_write and address.url.startswith("http")):
            return None
        known, chunks = self._opened.get(prefix, (None, None))
        if known != address:
            chunks = await _open(address, prefix, self._metadata)
            self._opened[prefix] = address, chunks
        return chunks if chunks is not None and _is_within_limit(chunks) else None

    def _prefix(self, batch: list[Any]) -> str:
        """The array's path in its store, with a slash at the end, or nothing at the root."""
        levels = self._metadata.encode_chunk_key((0,) * self._metadata.ndim).count("/") + 1
        path, *key = batch[0][0].path.rsplit("/", levels)
        return f"{path}/" if len(key) == levels else ""


async def _open(address: Address, prefix: str, metadata: Any) -> _swath.StoredChunks | None:
    is_v2 = metadata.zarr_format == 2
    if not _are_stock([metadata.compressor, *(metadata.filters or ())] if is_v2 else metadata.codecs):
        return None
    try:
        place = _swath.Place(*address, zarr_format=metadata.zarr_format)
        chunks = _swath.StoredChunks(place, prefix, json.dumps(metadata.to_dict() | {"attributes": {}}))
        _dtypes.from_spelling(chunks.dtype)
        # The store may take a server or an identity from somewhere that the engine does not look.
        # Every chunk would then seem to be missing, so the engine must first find the array itself.
        if chunks.is_remote and (key := hash(repr(address))) not in _reached:
            await asyncio.to_thread(place.open)
            _reached.add(key)
    except (ImportError, OSError, TypeError, ValueError):
        return None
    return chunks


def _are_stock(codecs: Iterable[Any]) -> bool:
    """Whether no other package's codec has taken the name of one that the engine has."""
    return all(
        type(codec).__module__.partition(".")[0] in ("zarr", "numcodecs")
        and _are_stock([*getattr(codec, "codecs", ()), *getattr(codec, "index_codecs", ())])
        for codec in codecs
        if codec is not None
    )


def _is_within_limit(chunks: _swath.StoredChunks) -> bool:
    """Whether no chunk can decode to more than zarr-python's settings allow."""
    limit = zarr.config.get("codec_pipeline.max_decompressed_nbytes", None)
    return limit is None or (
        type(limit) is int
        and chunks.chunk_nbytes <= limit
        and not _dtypes.from_spelling(chunks.dtype).hasobject
    )


def _may_block(request: _swath.BatchRequest) -> bool:
    """Whether to run on the event loop, which all of zarr-python's callers share."""
    return request.work <= _BRIEF_NBYTES and not _on_threads and len(asyncio.all_tasks()) == 1


async def _on_thread(request: _swath.BatchRequest, work: Callable[[], T]) -> T:
    _on_threads.add(request)
    try:
        return await asyncio.to_thread(work)
    except asyncio.CancelledError:
        request.cancel()
        raise
    finally:
        _on_threads.remove(request)

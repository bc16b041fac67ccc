"""`to_zarr`. xarray encodes the variables and checks them against the store; the engine stores them."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np
import zarr
from xarray import Dataset, DataTree, Variable
from xarray.backends import writers
from xarray.backends import zarr as theirs
from xarray.backends.api import delayed_close_after_writes
from xarray.backends.common import ArrayWriter, _encode_variable_name
from xarray.coding.strings import check_vlen_dtype

import swath
from swath import _swath
from swath._description import codec_list
from swath._group import wrap
from swath._location import StorageOptions
from swath._zarr_stores import Address
from swath.xarray._backend import locate
from swath.xarray._variables import AnyVariable, open_variable

Mode = Literal["w", "w-", "a", "a-", "r+", "r"]


def to_zarr(
    dataset: Dataset | DataTree,
    store: Any,
    *,
    mode: Mode | None = None,
    group: str | None = None,
    encoding: Mapping[Any, Any] | None = None,
    compute: bool = True,
    consolidated: bool | None = None,
    append_dim: Hashable | None = None,
    region: Mapping[str, slice | Literal["auto"]] | Literal["auto"] | None = None,
    safe_chunks: bool = True,
    align_chunks: bool = False,
    storage_options: StorageOptions | None = None,
    zarr_format: Literal[2, 3] | None = None,
    write_empty_chunks: bool | None = None,
    chunkmanager_store_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Write, append to, or fill a region of a Zarr group, with the keywords of `Dataset.to_zarr`.

    A variable gets swath's chunks, shards and codec unless its encoding names others. Its Dask
    chunks may have any shape, and writers of one shard lose nothing, so `safe_chunks` and
    `align_chunks` have no effect. For a `DataTree`, `encoding` is keyed by group first.

    On a local disk, what `mode="w"` replaces stays until the new group is whole, unless `compute`
    is false.

    Returns:
        With `compute=False`, a Dask `Delayed` that writes the chunked variables.
    """
    mode = theirs._choose_default_mode(mode=mode, append_dim=append_dim, region=region)
    path, encoding = (group or "").strip("/"), encoding or {}
    if isinstance(dataset, DataTree):
        if unknown := set(encoding) - set(dataset.groups):
            raise ValueError(f"the encoding names groups that the tree lacks: {sorted(unknown)}")
        parts = [
            (name, node.to_dataset(inherit=node is dataset), encoding.get(node.path, {}))
            for name, node in dataset.subtree_with_keys
        ]
    else:
        parts = [(".", dataset, encoding)]
    address = locate(store, storage_options)
    for _, part, _ in parts:
        writers._validate_dataset_names(part)
        if mode == "w" and not path and _is_read_from(part, address.url):
            raise ValueError(
                'mode="w" would delete the values that the dataset has yet to read; load it first'
            )
    if getattr(store, "read_only", False):
        raise ValueError("the store is read-only")

    def write(top: swath.Group, root: swath.Group) -> Any:
        writer = ArrayWriter()  # type: ignore[no-untyped-call]
        for name, part, part_encoding in parts:
            target = _Target(
                top if name == "." else _open_below(top, name, mode),
                mode,
                append_dim=append_dim,
                write_region=dict(region) if isinstance(region, dict) else region,
                write_empty=write_empty_chunks,
            )
            part = target._validate_and_autodetect_region(part)
            target._validate_encoding(part_encoding)
            writers.dump_to_store(part, target, writer, encoding=part_encoding)  # type: ignore[no-untyped-call]
        if mode != "r+" and consolidated in (None, True):
            swath.consolidate(root)
        return writer.sync(compute, chunkmanager_store_kwargs)  # type: ignore[no-untyped-call]

    def write_aside(folder: str) -> None:
        top = swath.create_group(folder, zarr_format=_new_format(root.zarr_format if root else zarr_format))
        write(top, root or top)

    root = _open_root(address, mode, True, zarr_format) if path else None
    if mode == "w" and compute:
        old = _swath.Place(*address, writable=True) if root is None else _place_of(root.get(path))
        if old and old.replace(write_aside):
            return _Target(_as_group(wrap(old.open())), mode, cache_members=False)
    top = _open_below(root, path, mode) if root else _open_root(address, mode, False, zarr_format)
    writes, target = write(top, root or top), _Target(top, mode, cache_members=False)
    return target if compute else delayed_close_after_writes(writes, target)  # type: ignore[no-untyped-call]


def _place_of(node: swath.Array | swath.Group | None) -> _swath.Place | None:
    return None if node is None else node._native.place


def _new_format(given: int | None) -> Any:
    return given or zarr.config.get("default_zarr_format")


def _is_read_from(dataset: Dataset, url: str) -> bool:
    def normal(name: str) -> str:
        return name.rstrip("/") if "://" in name else os.path.realpath(name)

    source = dataset.encoding.get("source")
    is_lazy = not all(variable._in_memory for variable in dataset.variables.values())
    return is_lazy and isinstance(source, str) and normal(source) == normal(url)


def _open_root(
    address: Address, mode: Mode, is_parent: bool, zarr_format: Literal[2, 3] | None
) -> swath.Group:
    url, options = address
    keeps = is_parent or mode not in ("w", "w-")
    if keeps:
        try:
            return _as_group(swath.open(url, "r+", zarr_format=zarr_format, storage_options=options))
        except FileNotFoundError:
            if mode == "r+":
                raise
    elif mode == "w-" and not _swath.Place(*address).is_vacant():
        raise FileExistsError(f'{_swath.Place(*address)}: this is not empty, which mode "w-" requires')
    try:
        overwrite = mode == "w" and not is_parent
        new_format = _new_format(zarr_format)
        return swath.create_group(url, zarr_format=new_format, overwrite=overwrite, storage_options=options)
    except FileExistsError:
        if not keeps:
            raise
    # Another writer made it meanwhile.
    return _as_group(swath.open(url, "r+", zarr_format=zarr_format, storage_options=options))


def _open_below(parent: swath.Group, path: str, mode: Mode) -> swath.Group:
    if mode == "r+" or (mode in ("a", "a-") and path in parent):
        return _as_group(parent[path])
    return parent.create_group(path, overwrite=mode == "w")


def _as_group(node: swath.Array | swath.Group) -> swath.Group:
    if not isinstance(node, swath.Group):
        raise ValueError(f"{node.path!r} is an array, not a group")
    return node


class _Target(theirs.ZarrStore):
    """xarray's own store, with a `swath.Group` in place of zarr-python's."""

    def _fetch_members(self) -> dict[str, Any]:
        return dict(self.zarr_group.arrays())

    def array_keys(self) -> tuple[str, ...]:
        return tuple(self.members)

    def open_store_variable(self, name: str) -> AnyVariable:
        return open_variable(self._array(name))

    def get_dimensions(self) -> dict[Hashable, int]:
        return {
            dim: size for name in self.members for dim, size in self.open_store_variable(name).sizes.items()
        }

    def encode_variable(self, variable: AnyVariable, name: Hashable = None) -> Any:
        zarr_format = self.zarr_group.zarr_format
        return theirs.encode_zarr_variable(variable, name=name, zarr_format=zarr_format)

    def set_variables(
        self,
        variables: dict[str, AnyVariable],
        check_encoding_set: Any,
        writer: Any,
        unlimited_dims: Any = None,
    ) -> None:
        # Every new variable is described before anything is changed.
        names = {key: _encode_variable_name(key) for key in variables}  # type: ignore[no-untyped-call]
        new = {
            key: _describe(key, variable, self.zarr_group.zarr_format, key in check_encoding_set)
            for key, variable in variables.items()
            if names[key] not in self.members
        }
        for key, variable in variables.items():
            keeps_empty = self._keeps_empty_chunks(variable)
            is_lazy = variable.chunks is not None and variable.size > 0
            region = [(self._write_region or {}).get(dim, slice(None)) for dim in variable.dims]
            if key in new:
                group = _keeping_empty_chunks(self.zarr_group) if keeps_empty else self.zarr_group
                data = None if is_lazy else variable.values
                array = group.create_array(names[key], data=data, **new[key])
                if not is_lazy:
                    continue
            else:
                array = self._array(names[key])
                array = _keeping_empty_chunks(array) if keeps_empty else array
                if self._append_dim in variable.dims:
                    axis = variable.dims.index(self._append_dim)
                    if not is_lazy and not self._write_region:
                        array.append(variable.values, axis)
                        continue
                    shape = list(array.shape)
                    region[axis] = slice(shape[axis], None)
                    shape[axis] += variable.shape[axis]
                    array.resize(shape)
            if is_lazy:
                writer.add(_aligned(variable, array, region).data, array, tuple(region))
            else:
                array[*region, ...] = variable.values

    def _array(self, name: str) -> Any:
        return self.members[name]

    def _keeps_empty_chunks(self, variable: AnyVariable) -> bool:
        own = variable.encoding.get("write_empty_chunks", self._write_empty)
        if self._write_empty not in (None, own):
            raise ValueError('Differing "write_empty_chunks" values in the encoding and the keyword')
        return bool(own)


def _describe(
    name: str, variable: AnyVariable, zarr_format: Literal[2, 3], is_explicit: bool
) -> dict[str, Any]:
    """The keywords that create the array of an encoded variable."""
    given = {key: value for key, value in variable.encoding.items() if key != "_FillValue"}
    # Without Dask chunks, which xarray would make the stored ones.
    shell = Variable(variable.dims, np.broadcast_to(0, variable.shape), encoding=given)
    encoding = theirs.extract_zarr_variable_encoding(shell, is_explicit, name, zarr_format=zarr_format)
    wanted = ("chunks", "shards", "compressors", "filters", "serializer", "chunk_key_encoding", "fill_value")
    keywords = {key: encoding[key] for key in wanted if key in encoding}
    if not is_explicit:
        _drop_stale(keywords, variable.ndim, zarr_format)

    attributes = dict(variable.attrs)
    mask_value = attributes.pop("_FillValue", None)
    if zarr_format == 2:
        keywords["fill_value"] = mask_value
    else:
        if mask_value is not None:
            attributes["_FillValue"] = theirs.FillValueCoder.encode(mask_value, variable.dtype)
        if keywords.get("fill_value") is None and variable.dtype.kind == "f":
            keywords["fill_value"] = np.nan
    return keywords | {
        "shape": variable.shape,
        "dtype": check_vlen_dtype(variable.dtype) or variable.dtype,  # type: ignore[no-untyped-call]
        "dimension_names": variable.dims,
        "attributes": attributes,
    }


def _drop_stale(keywords: dict[str, Any], ndim: int, zarr_format: int) -> None:
    """Leave out what a variable has kept from a source with other axes, or in the other format."""
    if keywords["chunks"] == "auto" and not (
        isinstance(shards := keywords.get("shards"), tuple) and len(shards) == ndim
    ):
        keywords.pop("shards", None)
    if zarr_format == 2:
        keywords.pop("shards", None)
        keywords.pop("serializer", None)
    # The engine adds these itself, where each format has them.
    if not isinstance(keywords.get("filters"), str | None):
        keywords["filters"] = [each for each in keywords["filters"] if "vlen-" not in codec_list(each)[0]]


def _aligned(variable: AnyVariable, array: swath.Array, region: list[slice]) -> AnyVariable:
    """`variable` in chunks that share no stored object, so that each object is written once."""
    objects, chunks = array.shards or array.chunks, variable.chunks
    if not objects or not chunks:
        return variable
    starts = [part.indices(length)[0] for part, length in zip(region, array.shape, strict=True)]
    axes = list(zip(starts, objects, chunks, strict=True))
    if all((start + end) % size == 0 for start, size, own in axes for end in itertools.accumulate(own[:-1])):
        return variable
    # As many objects to a chunk as keep it within the variable's own largest chunk.
    room, aligned = math.prod(map(max, chunks)) // math.prod(objects), []
    for start, size, own in reversed(axes):
        count = max(1, min(max(own) // size, room))
        room, step, length = room // count, count * size, sum(own)
        edges = [0, *range(step - start % size, length, step), length]
        aligned.append(tuple(end - begin for begin, end in itertools.pairwise(edges)))
    return variable.chunk(dict(zip(reversed(variable.dims), aligned, strict=True)))


def _keeping_empty_chunks(node: swath.Array | swath.Group) -> Any:
    where, options = node._native.place.__getnewargs_ex__()
    options["write_empty_chunks"] = True
    return wrap(_swath.Place(*where, **options).open())

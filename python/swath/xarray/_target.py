"""Storing a dataset's encoded variables in one group."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
from xarray import Variable
from xarray.backends import zarr as theirs
from xarray.backends.common import _encode_variable_name
from xarray.coding.strings import check_vlen_dtype

import swath
from swath import _swath
from swath._description import codec_list
from swath._group import wrap
from swath.xarray._variables import AnyVariable, open_variable


class Target(theirs.ZarrStore):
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
            if key in new:
                self._create(names[key], variable, new[key], writer)
            else:
                self._update(names[key], variable, writer)

    def _create(self, name: str, variable: AnyVariable, keywords: dict[str, Any], writer: Any) -> None:
        keeps_empty = self._keeps_empty_chunks(variable)
        group = _keeping_empty_chunks(self.zarr_group) if keeps_empty else self.zarr_group
        if _is_lazy(variable):
            _store(variable, group.create_array(name, **keywords), self._region(variable), writer)
        else:
            group.create_array(name, data=variable.values, **keywords)

    def _update(self, name: str, variable: AnyVariable, writer: Any) -> None:
        keeps_empty, region = self._keeps_empty_chunks(variable), self._region(variable)
        array = _keeping_empty_chunks(self._array(name)) if keeps_empty else self._array(name)
        if self._append_dim in variable.dims:
            axis = variable.dims.index(self._append_dim)
            if not _is_lazy(variable) and not self._write_region:
                array.append(variable.values, axis)
                return
            shape = list(array.shape)
            shape[axis] += variable.shape[axis]
            # Others may have appended more by the time that the values are written.
            region[axis] = slice(array.shape[axis], shape[axis])
            array.resize(shape)
        _store(variable, array, region, writer)

    def _region(self, variable: AnyVariable) -> list[slice]:
        return [(self._write_region or {}).get(dim, slice(None)) for dim in variable.dims]

    def _array(self, name: str) -> Any:
        return self.members[name]

    def _keeps_empty_chunks(self, variable: AnyVariable) -> bool:
        own = variable.encoding.get("write_empty_chunks", self._write_empty)
        if self._write_empty not in (None, own):
            raise ValueError('Differing "write_empty_chunks" values in the encoding and the keyword')
        return bool(own)


def _is_lazy(variable: AnyVariable) -> bool:
    return variable.chunks is not None and variable.size > 0


def _store(variable: AnyVariable, array: swath.Array, region: list[slice], writer: Any) -> None:
    """Write `variable` now, or leave it to `writer` if it is lazy."""
    if _is_lazy(variable):
        writer.add(_aligned(variable, array, region).data, array, tuple(region))
    else:
        array[*region, ...] = variable.values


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

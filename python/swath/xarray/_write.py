"""`to_zarr`. xarray encodes the variables and checks them against the store; the engine stores them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Hashable, Mapping
from typing import Any, Literal

import zarr
from xarray import Dataset, DataTree
from xarray.backends import writers
from xarray.backends import zarr as theirs
from xarray.backends.api import delayed_close_after_writes
from xarray.backends.common import ArrayWriter

import swath
from swath import _swath
from swath._group import wrap
from swath._location import StorageOptions
from swath._zarr_stores import Address
from swath.xarray._backend import locate
from swath.xarray._target import Target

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
    is false. Appends to one group take turns, so every variable has them in the same order.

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
        # An appender's turn sets aside room for its Dask variables, which it fills afterwards.
        with contextlib.ExitStack() as turns:
            for name, part, part_encoding in parts:
                node = top if name == "." else _open_below(top, name, mode)
                if append_dim is not None:
                    turns.callback(node._native.take_turn().end)
                target = Target(
                    node,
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

    root = _open_root(address, mode, zarr_format, is_parent=True) if path else None
    if mode == "w" and compute:
        old = _swath.Place(*address, writable=True) if root is None else _place_of(root.get(path))
        if old and old.replace(write_aside):
            return Target(_as_group(wrap(old.open())), mode, cache_members=False)
    top = _open_below(root, path, mode) if root else _open_root(address, mode, zarr_format)
    writes, target = write(top, root or top), Target(top, mode, cache_members=False)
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
    address: Address, mode: Mode, zarr_format: Literal[2, 3] | None, *, is_parent: bool = False
) -> swath.Group:
    """The store's top group. If it `is_parent` of the group to write, no mode replaces it."""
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

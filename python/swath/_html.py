"""What a notebook shows of an array or a group. Every piece of text is escaped here."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Mapping
from typing import Any

from swath._array import Array
from swath._group import Group

_MAX_ROWS = 200
_MAX_VALUE_LEN = 300
_CELL = "text-align: left; padding: 0.1em 0.6em"


def summary(node: Any) -> str:
    """A table of an array's properties or of a group's members, and then its attributes."""
    if isinstance(node, Group):
        kind, table = "Group", _members(node)
    else:
        kind, table = "Array", _table(_properties(node).items())
    attributes = [(name, json.dumps(value, ensure_ascii=False)) for name, value in node.attrs.items()]
    details = f"<details><summary>Attributes ({len(attributes)})</summary>{_table(attributes)}</details>"
    heading = f"<b>swath.{kind}</b> (Zarr v{node.zarr_format}) <code>{html.escape(node.path)}</code>"
    return f"<div>{heading}{table}{details if attributes else ''}</div>"


def _properties(array: Array) -> Mapping[str, object]:
    return {
        "shape": array.shape,
        "dimensions": ", ".join(name or "_" for name in array.dimension_names or ()) or None,
        "type": array.dtype,
        "chunks": array.chunks,
        "shards": array.shards,
        "codecs": ", ".join(array._native.codec_names) or None,
        "fill value": array.fill_value,
        "size": f"{array.nbytes:,} bytes",
    }


def _members(group: Group) -> str:
    columns = ("shape", "dimensions", "type", "chunks", "shards", "codecs")
    paths = group._native.paths(8)
    rows: list[Iterable[object]] = []
    for path, is_array in paths[:_MAX_ROWS]:
        try:
            member = group[path] if is_array else None
            found = _properties(member) if isinstance(member, Array) else None
        except (ImportError, ValueError) as error:
            rows.append([path, error])
        else:
            rows.append([f"{path}/"] if found is None else [path, *(found[name] for name in columns)])
    more = f"<p>and {len(paths) - _MAX_ROWS:,} more</p>" if len(paths) > _MAX_ROWS else ""
    return _table(rows, header=("", *columns)) + more


def _table(rows: Iterable[Iterable[object]], header: Iterable[str] = ()) -> str:
    lines = [_row("th", header), *(_row("td", row) for row in rows)]
    return f"<table>{''.join(lines)}</table>"


def _row(tag: str, values: Iterable[object]) -> str:
    texts = ("-" if value is None else str(value) for value in values)
    cut = (text if len(text) <= _MAX_VALUE_LEN else f"{text[:_MAX_VALUE_LEN]}..." for text in texts)
    cells = "".join(f'<{tag} style="{_CELL}">{html.escape(text)}</{tag}>' for text in cut)
    return f"<tr>{cells}</tr>" if cells else ""

"""Paths and storage options, as the engine takes them."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

PathOrUrl: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any]

# fsspec passes these on to a client library. Their members are settings like any other.
_NESTED = ("client_kwargs", "config_kwargs")


def engine_path(path: PathOrUrl) -> str:
    """The path as text, with a leading `~` expanded."""
    text = os.fspath(path)
    return os.path.expanduser(text) if text[:1] == "~" else text


def engine_options(options: StorageOptions | None) -> dict[str, str]:
    """Storage options as flat text."""
    flat: dict[str, str] = {}
    for key, value in (options or {}).items():
        if key in _NESTED:
            flat.update(engine_options(value))
        elif value is not None:
            flat[key] = json.dumps(value) if isinstance(value, bool | dict) else str(value)
    return flat

"""Makes Dask's `distributed` move and spill NumPy arrays through `swath.wire`.

A function given to `dask_serialize.register` can neither keep Dask from compressing its frames again nor
tell a receiver where to find the decoder. So swath wraps the whole `dask` family of serializers, and names
`WireArray` as the type that it sent: to look that up, a receiver imports this module.
"""

from __future__ import annotations

import functools
import os
import pickle
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Client, WorkerPlugin
from distributed.comm.addressing import get_address_host
from distributed.protocol.serialize import dask_deserialize, families, register_serialization_family

from swath import wire

__all__ = ["Stats", "install", "stats", "uninstall"]


def install(client: Client | None = None, *, link_speed: float = wire.LINK_SPEED) -> Any:
    """Compresses the arrays that this process sends, and those that `client`'s workers send or spill.

    Workers that join or restart later are covered. `link_speed` is in bits per second; call again to
    change it. With an asynchronous client, await the result.
    """
    wire.dumps(np.empty(0), link_speed=link_speed)  # A bad speed fails here, not in a transfer.
    _speeds[None] = link_speed
    return None if client is None else _on_cluster(client, _register, link_speed)


def uninstall(client: Client | None = None) -> Any:
    """Undoes `install`, in this process and on `client`'s workers. What swath has spilled still loads.

    With an asynchronous client, await the result.
    """
    _speeds.pop(None, None)
    return None if client is None else _on_cluster(client, _unregister)


@dataclass(frozen=True)
class Stats:
    """What swath has encoded and decoded, for transfers and spills together."""

    arrays: int = 0
    """How many arrays were encoded."""
    plain_nbytes: int = 0
    """Their size, in which an axis that is broadcast counts once."""
    sent_nbytes: int = 0
    """The size of their frames."""
    encode_seconds: float = 0.0
    """The time spent encoding."""
    decode_seconds: float = 0.0
    """The time spent verifying and decoding."""

    @property
    def saved_nbytes(self) -> int:
        """The bytes that were not sent or spilled."""
        return self.plain_nbytes - self.sent_nbytes


def stats(client: Client | None = None) -> Any:
    """Returns the `Stats` of this process and `client`'s present workers, summed since each started.

    With an asynchronous client, await the result.
    """
    return Stats(**_report()[1]) if client is None else _on_cluster(client, _gather_stats)


def _on_cluster(client: Any, action: Any, *args: Any) -> Any:
    return client.sync(action, client, *args)


async def _register(client: Any, link_speed: float) -> None:
    await client.register_plugin(_Plugin(link_speed))


async def _unregister(client: Any) -> None:
    with suppress(ValueError):  # It was not installed.
        await client.unregister_worker_plugin(_Plugin.name)


async def _gather_stats(client: Any) -> Stats:
    # Workers that share a process report the same figures.
    by_process = dict([*(await client.run(_report)).values(), _report()])
    total: Counter[str] = Counter()
    for figures in by_process.values():
        total.update(figures)
    return Stats(**total)


class _Plugin(WorkerPlugin):
    name = "swath"

    def __init__(self, link_speed: float) -> None:
        self.link_speed = link_speed

    def setup(self, worker: Any) -> None:
        _speeds[worker.id] = self.link_speed

    def teardown(self, worker: Any) -> None:
        _speeds.pop(worker.id, None)


class WireArray:
    """Stands for an array in the headers of messages and spilled files, which hold this class's name."""


def _dumps(value: object, context: dict[str, Any] | None = None) -> tuple[dict[str, Any], list[Any]]:
    link_speed = min(_speeds.values(), default=None)
    if link_speed is None or type(value) is not np.ndarray:
        return _stock_dumps(value, context)
    if _stays_on_host(context):
        header, frames = _stock_dumps(value, context)
    else:
        try:
            header, frames = _encode(value, link_speed)
        except TypeError:
            return _stock_dumps(value, context)
    header["compression"] = [False] * len(frames)
    return header, frames


def _stock_dumps(value: object, context: dict[str, Any] | None) -> tuple[dict[str, Any], list[Any]]:
    header, frames = _family_dumps(value, context=context) if _family_takes_context else _family_dumps(value)
    return header, frames


def _encode(array: np.ndarray[Any, Any], link_speed: float) -> tuple[dict[str, Any], list[Any]]:
    start = time.perf_counter()
    header, frames = wire.dumps(array, link_speed=link_speed)
    seconds = time.perf_counter() - start
    with _lock:
        _totals["arrays"] += 1
        _totals["plain_nbytes"] += _stored_nbytes(array)
        _totals["sent_nbytes"] += sum(map(len, frames))
        _totals["encode_seconds"] += seconds
    return {"sub-header": header, "type": "numpy.ndarray", "type-serialized": _PICKLED_TYPE}, frames


def _decode(header: dict[str, Any], frames: list[Any]) -> np.ndarray[Any, Any]:
    start = time.perf_counter()
    array = wire.loads(header, frames)
    seconds = time.perf_counter() - start
    with _lock:
        _totals["decode_seconds"] += seconds
    return array


def _stored_nbytes(array: np.ndarray[Any, Any]) -> int:
    if 0 not in array.strides:
        return array.nbytes
    return int(array[tuple(slice(None if stride else 1) for stride in array.strides)].nbytes)


def _stays_on_host(context: dict[str, Any] | None) -> bool:
    """A spill has no context, and a connection's has the addresses of its ends."""
    if not context:
        return False
    sender, recipient = context.get("sender", {}).get("address"), context.get("recipient", {}).get("address")
    return bool(sender and recipient) and _host(sender) == _host(recipient)


def _report() -> tuple[str, dict[str, Any]]:
    with _lock:
        return _process, dict(_totals)


def _start_counting() -> None:
    global _lock, _process, _totals
    _lock, _process, _totals = threading.Lock(), uuid.uuid4().hex, vars(Stats()).copy()


_lock: threading.Lock
_process: str
_totals: dict[str, Any]
_start_counting()
os.register_at_fork(after_in_child=_start_counting)

# Who wants swath on in this process, with which link speed: each worker by its id, and `install` as `None`.
_speeds: dict[str | None, float] = {}
_host = functools.lru_cache(maxsize=1024)(get_address_host)
_PICKLED_TYPE = pickle.dumps(WireArray)

_family_dumps, _family_loads, _family_takes_context = families["dask"]
register_serialization_family("dask", _dumps, _family_loads)  # type: ignore[no-untyped-call]
dask_deserialize.register(WireArray, _decode)  # type: ignore[no-untyped-call]

"""Where the pipeline's requests run: on zarr-python's event loop, which all its callers share, or beside it.

`asyncio.to_thread` would do, but its futures and locks cost more than decoding most chunks does.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from swath import _swath

T = TypeVar("T")

# Up to this many bytes of work hold up an event loop that has nothing else to do for a few milliseconds.
_BRIEF_NBYTES = 8 << 20
# Enough to keep the cores busy while some requests wait for a disk or a server.
_MAX_THREADS = (os.cpu_count() or 1) + 32

_Job = tuple["asyncio.Future[Any]", Callable[[], Any]]

_requests: set[_swath.BatchRequest] = set()
_jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
_threads: list[threading.Thread] = []


def may_block(request: _swath.BatchRequest) -> bool:
    """Whether a local request can run on the event loop with nobody kept waiting."""
    return request.work <= _BRIEF_NBYTES and not _requests and len(asyncio.all_tasks()) == 1


async def on_thread(request: _swath.BatchRequest, work: Callable[[], T]) -> T:
    """The result of `work`, which carries out `request`."""
    done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    _requests.add(request)
    try:
        if len(_threads) < min(len(_requests), _MAX_THREADS):
            thread = threading.Thread(target=_serve, name="swath-pipeline", daemon=True)
            thread.start()
            _threads.append(thread)
        _jobs.put((done, work))
        return await done
    except asyncio.CancelledError:
        request.cancel()
        raise
    finally:
        _requests.discard(request)


def _serve() -> None:
    while True:
        _run(*_jobs.get())


def _run(done: asyncio.Future[T], work: Callable[[], T]) -> None:
    outcome: tuple[Callable[[Any], None], Any]
    try:
        outcome = done.set_result, work()
    except BaseException as error:
        outcome = done.set_exception, error
    with contextlib.suppress(RuntimeError):  # The loop has been closed.
        done.get_loop().call_soon_threadsafe(_settle, done, *outcome)


def _settle(done: asyncio.Future[T], settle: Callable[[Any], None], outcome: Any) -> None:
    if not done.cancelled():
        settle(outcome)


def _start_afresh() -> None:
    global _requests, _jobs, _threads
    _requests, _jobs, _threads = set(), queue.SimpleQueue(), []


os.register_at_fork(after_in_child=_start_afresh)

"""Runs a suite. The implementations take turns, so that a drifting machine slows all alike.

The first run of a case warms up and is checked. Rounds of repeats follow, and the best run counts.
Peers drop out once they clearly are not the fastest; swath's last run is checked too.
"""

import math
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, closing
from functools import cache

from .report import format_seconds
from .results import Measurement, Row
from .suite import SWATH, Case, load_suite
from .worker import Worker

ROUNDS, QUICK_ROUNDS = 4, 2
TURN_SECONDS = 0.03
"""A turn is as many runs as start within this time."""
ENOUGH_SECONDS = 0.5
"""An implementation that has been repeated stops when its runs add up to this."""


def run_suite(name: str, cases: Iterable[Case], only: Collection[str] | None, quick: bool) -> list[Row]:
    """Measures `cases` of the suite `name`, in all their implementations or `only` some."""
    rows = []
    with ExitStack() as stack:
        fixture = stack.enter_context(load_suite(name).fixture())

        @cache
        def worker(implementation: str) -> Worker:
            return stack.enter_context(closing(Worker(name, implementation, fixture)))

        for case in cases:
            workers = {each: worker(each) for each in (SWATH, *case.peers) if not only or each in only}
            measured = _run_case(case, workers, QUICK_ROUNDS if quick else ROUNDS)
            rows.append(Row(case.kind, case.name, measured))
            _log(f"{name}: {case.name}", measured)
    return rows


def _run_case(case: Case, workers: Mapping[str, Worker], rounds: int) -> dict[str, Measurement]:
    measured = {name: worker.ask("start", case.name) for name, worker in workers.items()}
    for _ in range(rounds):
        for name in _contenders(measured):
            measured[name] = workers[name].ask("repeat", TURN_SECONDS)
    if SWATH in measured and measured[SWATH].runs:
        measured[SWATH] = workers[SWATH].ask("check")
    for worker in workers.values():
        worker.ask("finish")
    return measured


def _contenders(measured: Mapping[str, Measurement]) -> list[str]:
    runs = {name: measurement.runs for name, measurement in measured.items() if measurement.runs}
    to_beat = min((min(times) for name, times in runs.items() if name != SWATH), default=math.inf)

    def contends(name: str, times: list[float]) -> bool:
        if len(times) == 1:  # A first run may have started threads, or touched memory for the first time.
            return name == SWATH or times[0] < 4 * to_beat + 0.03
        return sum(times) < ENOUGH_SECONDS and (name == SWATH or min(times) < 1.3 * to_beat)

    return [name for name, times in runs.items() if contends(name, times)]


def _log(heading: str, measured: Mapping[str, Measurement]) -> None:
    outcomes = (
        f"{name} {format_seconds(each.seconds) if each.runs else each.outcome}"
        for name, each in measured.items()
    )
    print(f"{heading}: {', '.join(outcomes)}", file=sys.stderr)
    for name, each in measured.items():
        if each.failure:
            print(f"{name} failed: {each.failure}", file=sys.stderr)

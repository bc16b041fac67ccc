"""Times swath against its peers, checks every result, and prints tables of ratios."""

import argparse
import re
import sys

from . import report
from .files import DATA, PROJECT, RESULTS
from .results import Result
from .runner import run_suite
from .suite import SWATH, load_suite, suite_names

EPILOG = """\
A whole run of a suite is saved under target/bench, and only such runs are published. Inputs are kept
in $SWATH_BENCH_DIR (default: target/bench/data), with the peers' latest times for --only to use.

example: python -m bench zarr -k 'patch|plane' --quick --only swath"""


def main() -> int:
    """Returns 1 if swath failed a case, or if there is nothing to report."""
    options = _parse_arguments()
    if options.saved:
        results = _load_saved(options.suites)
    else:
        names = sorted(options.suites, key=lambda name: load_suite(name).position)
        results = [result for name in names if (result := _measure(name, options))]
    if not results:
        sys.exit("no saved results" if options.saved else "no case matches")
    print(report.render(results))
    if options.publish:
        _publish(_load_saved(suite_names()))
    return int(any(row.ours.failure for result in results for row in result.rows))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = suite_names()
    add = parser.add_argument
    add("suites", nargs="*", default=names, metavar="SUITE", help=f"{', '.join(names)} (default: all)")
    add("-k", dest="pattern", help="only cases whose kind or name this regular expression is found in")
    add("--quick", action="store_true", help="fewer repeats")
    add("--only", type=lambda text: text.split(","), metavar="NAMES", help="only these implementations")
    add("--saved", action="store_true", help="run nothing, and report the saved results")
    add("--publish", action="store_true", help="put all saved results in docs/performance.md and the chart")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"no suite is called {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    options.is_whole = not (options.pattern or options.quick or options.only)
    if (options.publish or options.saved) and not options.is_whole:
        parser.error("--publish and --saved do not go with -k, --quick or --only")
    if options.only:
        cases = [case for name in options.suites for case in load_suite(name).cases.values()]
        known = {SWATH, *(peer for case in cases for peer in case.peers)}
        if not known.issuperset(options.only):
            parser.error(f"--only takes some of {', '.join(sorted(known))}")
    try:
        options.pattern = re.compile(options.pattern or "", re.IGNORECASE)
    except re.error as error:
        parser.error(f"-k is not a regular expression: {error}")
    return options


def _measure(name: str, options: argparse.Namespace) -> Result | None:
    suite, matches = load_suite(name), options.pattern.search
    cases = [case for case in suite.cases.values() if matches(case.name) or matches(case.kind)]
    if not cases:
        return None
    result = Result.of(suite, run_suite(name, cases, options.only, options.quick))
    if options.is_whole:
        result.save(RESULTS / f"{name}.json")
    peers = DATA / "peers" / f"{name}.json"
    earlier = Result.load(peers) if peers.exists() else result
    if options.only:
        result.borrow_peers(earlier)
    elif not options.quick:
        result.merged_over(earlier).save(peers)
    return result


def _load_saved(names: list[str]) -> list[Result]:
    saved = [Result.load(path) for name in names if (path := RESULTS / f"{name}.json").exists()]
    return sorted(saved, key=lambda result: result.position)


def _publish(results: list[Result]) -> None:
    from . import chart  # Matplotlib takes a second to import.

    if lacking := [row.name for result in results for row in result.rows if not row.ratio]:
        sys.exit(f"nothing was published, because {len(lacking)} cases have no ratio, first {lacking[0]!r}")
    try:
        report.publish(results, PROJECT / "docs" / "performance.md")
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    chart.draw(results, PROJECT / "docs" / "benchmark.svg")


if __name__ == "__main__":
    sys.exit(main())

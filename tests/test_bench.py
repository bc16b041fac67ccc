"""The benchmark's harness, run on a toy suite in a copy of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import os
import numpy as np
from bench import Suite, Target, Trial, expect_equal

suite = Suite("Toy", peers=["slow", "fast", "wrong", "dying", "absent"], packages=[], target=Target(2, 1))

def answer(context):
    name = context.implementation
    if name == "dying":
        os._exit(1)
    if name == "absent":
        import no_such_package
    return Trial(
        run=lambda: np.arange(3) + (name in ("wrong", os.environ.get("ALSO_WRONG"))),
        check=lambda found: expect_equal(found, np.arange(3)),
        added_seconds=lambda _: {"swath": 1000, "fast": 3000, "slow": 9000, "wrong": 0}[name],
        stored=lambda _: 50 if name == "swath" else 100,
    )

suite.add("answers", "count to three", answer)
"""
PAGE = "before\n<!-- bench:begin -->\nstale\n<!-- bench:end -->\nafter\n"


@pytest.fixture
def bench(tmp_path):
    shutil.copytree(Path(__file__).parent.parent / "bench", tmp_path / "bench")
    (tmp_path / "bench/suites/toy.py").write_text(SUITE)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/performance.md").write_text(PAGE)

    def run(*arguments, **variables):
        command = [sys.executable, "-m", "bench", "toy", *arguments]
        environment = os.environ | {"SWATH_BENCH_DIR": str(tmp_path / "data")} | variables
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")

    return run


def cells(text):
    row = next(line for line in text.splitlines() if line.startswith("| count to three"))
    return [cell.strip() for cell in row.strip("|").split("|")]


def test_the_ratio_is_against_the_fastest_peer_that_is_right(bench, tmp_path):
    assert bench("--publish").returncode == 0
    page = (tmp_path / "docs/performance.md").read_text(encoding="utf-8")
    assert cells(page)[2::2] == ["fast", "3.00x"]
    assert cells(page)[-1] == "0.500"
    for kept in "before\n", "after\n", "wrong failed", "dying failed", "absent was skipped":
        assert kept in page
    assert "stale" not in page
    assert (tmp_path / "docs/benchmark.svg").exists()

    alone = bench("--quick", "--only", "swath")
    assert cells(alone.stdout)[3].endswith("†")
    assert "†" not in bench("--saved").stdout


def test_a_wrong_result_from_swath_fails_and_is_not_published(bench, tmp_path):
    assert bench("--only", "swath", ALSO_WRONG="swath").returncode == 1
    assert bench("--publish", ALSO_WRONG="swath").returncode == 1
    assert (tmp_path / "docs/performance.md").read_text() == PAGE

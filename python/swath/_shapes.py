"""Shapes as users give them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np


def lengths(shape: Any, what: str) -> list[int]:
    """A shape, given as one length or as several."""
    try:
        found = [*map(operator.index, shape if np.iterable(shape) else [shape])]
        if not found or (min(found) >= 0 and max(found) < 2**63):
            return found
    except TypeError:
        pass
    raise ValueError(f"{what} must be integers from 0 to 2**63 - 1, not {shape!r}")

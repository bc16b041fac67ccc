"""Random arrays, layouts and selections."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

NUMBERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
OTHERS = ["U3", "S5", "V3", "M8[s]", "m8[10ms]", "T", [("a", "u1"), ("b", "f8"), ("c", "U2")]]

shapes = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=11)


def values(shape, dtype, seed=0):
    """Values with a run of zeros, so that some chunks equal the usual fill value."""
    rng = np.random.default_rng(seed)
    numbers = rng.integers(1, 100, size=shape)
    numbers.reshape(-1)[: numbers.size // 3] = 0
    dtype = np.dtype(dtype)
    if dtype.names:
        records = np.empty(shape, dtype)
        for at, name in enumerate(dtype.names):
            records[name] = values(shape, dtype[name], seed + at)
        return records
    if dtype.kind == "V" and dtype.isbuiltin != 2:
        return numbers.astype(f"S{dtype.itemsize}").view(dtype)
    if dtype.kind in "TU":
        return np.asarray(np.where(numbers, np.strings.add(numbers.astype("T"), "é"), ""), "T").astype(dtype)
    return np.asarray(numbers * (1 + 0.5j) if dtype.kind == "c" else numbers).astype(dtype)


@st.composite
def grids(draw, shape):
    """The `chunks` and `shards` of an array."""
    chunks = tuple(draw(st.integers(1, max(length, 1) + 1)) for length in shape)
    sharded = draw(st.booleans())
    return {
        "chunks": chunks,
        "shards": tuple(n * draw(st.integers(1, 3)) for n in chunks) if sharded else None,
    }


def transposes(ndim):
    return st.permutations(range(ndim)).map(
        lambda order: {"name": "transpose", "configuration": {"order": order}}
    )


def _positions(length, shape):
    return npst.arrays("i8", shape, elements=st.integers(-length, length - 1), fill=st.nothing())


@st.composite
def numpy_keys(draw, shape):
    """Any mixture of integers, slices, new axes, an ellipsis, index arrays and masks."""
    joint = draw(npst.array_shapes(min_dims=1, max_dims=2, max_side=4))
    kinds = ["slice", "slice", "int", draw(st.sampled_from(["array", "array", "mask", "slice"]))]
    terms, axis = [], 0
    while axis < len(shape):
        kind = draw(st.sampled_from(kinds)) if shape[axis] else "slice"
        if kind == "mask":
            covered = shape[axis : axis + draw(st.integers(1, 2))]
            terms.append(draw(npst.arrays(bool, covered, fill=st.nothing())))
            kinds.remove("mask")
            axis += len(covered)
            continue
        if kind == "array":
            own = tuple(draw(st.sampled_from([1, side])) for side in joint)
            positions = draw(_positions(shape[axis], own))
            terms.append(np.broadcast_to(positions, joint) if draw(st.booleans()) else positions)
        else:
            terms.append(
                draw(
                    st.slices(shape[axis]) if kind == "slice" else st.integers(-shape[axis], shape[axis] - 1)
                )
            )
        axis += 1
    if draw(st.booleans()):
        start = draw(st.integers(0, len(terms)))
        terms[start : draw(st.integers(start, len(terms)))] = [...]
    if draw(st.booleans()):
        terms.insert(draw(st.integers(0, len(terms))), None)
    return tuple(terms)


@st.composite
def outer_keys(draw, shape):
    """A key for `oindex`, and the NumPy key that selects the same, with its integers' axes kept."""

    def term(length):
        if not length:
            return st.just(slice(None))
        lists = st.integers(0, 6).flatmap(lambda count: _positions(length, count))
        return st.one_of(
            st.slices(length), st.integers(-length, length - 1), lists, npst.arrays(bool, length)
        )

    key = tuple(draw(term(length)) for length in shape)
    return key, np.ix_(
        *(np.atleast_1d(np.arange(length)[term]) for term, length in zip(key, shape, strict=True))
    )

"""Which rows no fit may see. A hash of the shape decides, so new records never move a row."""

import hashlib

import pandas as pd

from memorywall.workloads.kernel import Kernel


def fold_of(shape: tuple[object, ...], folds: int = 4) -> int:
    return hashlib.sha256(",".join(map(str, shape)).encode()).digest()[0] % folds


def _is_held_out_shape(shape: tuple[object, ...]) -> bool:
    return fold_of(shape) == 0


def is_held_out(kernel: Kernel) -> bool:
    return _is_held_out_shape((kernel.m, kernel.n, kernel.k, kernel.batch))


def held_out_kernels(rows: pd.DataFrame) -> pd.Series:
    """Marks a quarter of the shapes as held out, so each is unseen in every precision, layout and card."""
    shapes = rows[["m", "n", "k", "batch"]].itertuples(index=False, name=None)
    return pd.Series([_is_held_out_shape(shape) for shape in shapes], index=rows.index, dtype=bool)


def held_out_steps(rows: pd.DataFrame) -> pd.Series:
    """Marks half of the (batch size, context) pairs as held out, so each is unseen for every model."""
    pairs = rows[["batch", "context"]].itertuples(index=False, name=None)
    return pd.Series([fold_of(pair, folds=2) == 0 for pair in pairs], index=rows.index, dtype=bool)


def held_out_operators(rows: pd.DataFrame) -> pd.Series:
    """Marks a quarter as held out by the first tensor's shape, so a call is unseen forward and backward."""
    shapes = rows["call"].astype(str).str.extract(r'"shape":\[(.*?)\]')[0]
    return shapes.map(lambda shape: _is_held_out_shape((shape,))).astype(bool)


def is_held_out_expression(sizes: str) -> bool:
    """Tells whether these sizes are in the held-out quarter, which is unseen in every precision and pass."""
    return _is_held_out_shape((sizes,))


def held_out_expressions(rows: pd.DataFrame) -> pd.Series:
    return rows["sizes"].map(is_held_out_expression).astype(bool)

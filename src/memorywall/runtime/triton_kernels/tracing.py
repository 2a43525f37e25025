"""What one block of a Triton kernel does: its accesses to memory, its arithmetic and its loops."""

import linecache
import math
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

import numpy as np

from memorywall._base.errors import InputError
from memorywall._base.units import SECTOR_BYTES
from memorywall.workloads.grid import INACTIVE, LINE_BYTES, WARP, AccessKind, Requests, distinct

# Array n lies at n + 1 times this address, far from any other.
ARRAY_SPACING = 2**44
MAX_OPERATIONS = 100_000  # in one block
_LONGEST_EXPR = 200
# About how many instructions of arithmetic an operation becomes. An addition mostly joins a multiplication.
_INSTRUCTIONS = {"add": 0.3, "subtract": 0.3, "exp": 4, "exp2": 3, "divide": 4}
_INSTRUCTIONS |= dict.fromkeys(("log", "log2", "sin", "cos", "tanh", "libdevice"), 15)
_COUNTS = ("flops", "iterations")


class NotByRoundsError(Exception):
    """A round of a grid-stride loop cannot stand for its block, as when memory is touched after the loop."""


class SymbolicExpr(NamedTuple):
    """Says how a value's first element follows from the block's number, so that other blocks need not run."""

    function: Callable[..., np.ndarray]
    operands: tuple[
        "SymbolicExpr | np.ndarray", ...
    ] = ()  # with none, the function takes the blocks' numbers
    length: int = 0  # of the longest chain of operations
    loads: int = 0  # along a chain, each of which must wait for the one before

    @classmethod
    def of(
        cls, function: Callable[..., np.ndarray], *operands: "SymbolicExpr | np.ndarray", loads: int = 0
    ) -> "SymbolicExpr | None":
        earlier = [operand for operand in operands if isinstance(operand, SymbolicExpr)]
        length = max((expr.length for expr in earlier), default=0) + 1
        loads += max((expr.loads for expr in earlier), default=0)
        return cls(function, operands, length, loads) if length <= _LONGEST_EXPR else None

    def at(self, blocks: np.ndarray, known: dict[int, np.ndarray] | None = None) -> np.ndarray:
        known = {} if known is None else known
        if id(self) not in known:
            values = [at.at(blocks, known) if isinstance(at, SymbolicExpr) else at for at in self.operands]
            with np.errstate(all="ignore"):
                known[id(self)] = self.function(*(values or [blocks]))
        return known[id(self)]


def values_at(
    expr: SymbolicExpr | np.ndarray, blocks: np.ndarray, known: dict[int, np.ndarray]
) -> np.ndarray:
    values = expr.at(blocks, known) if isinstance(expr, SymbolicExpr) else expr
    return np.broadcast_to(values.astype(np.int64), blocks.shape)


class Memory(NamedTuple):
    """One tensor's storage. `contents` gives its bytes, or None where they are not known."""

    name: str
    bytes: int
    contents: Callable[[], np.ndarray | None]
    is_floating: bool


class Site(NamedTuple):
    """A site is a load, a store or an atomic in the source, with the array that it touches."""

    file: str
    line: int
    bytecode_offset: int  # which tells apart the accesses on one line
    kind: AccessKind
    array: int
    last_line: int  # of a call that has several, any of which the compiler may name


class Tile(NamedTuple):
    """The addresses of one access, from the start of its first cache line. A loop mostly repeats it."""

    offsets: np.ndarray
    mask: np.ndarray
    by_warp: np.ndarray  # a row for each request
    requests: Requests
    sectors: np.ndarray
    span: range  # of bytes


@dataclass
class BlockTrace:
    """The interpreter reports here as it runs a block. Values that are not known are drawn from `seed`."""

    block: int
    grid: tuple[int, int, int]
    threads: int
    widths: Mapping[int, int]
    memory: Sequence[Memory]
    loop_lines: Container[int]  # of the loops that the compiler has not unrolled whole
    knows_floats: bool
    seed: int = 0
    stops_after_a_round: bool = False  # of a grid-stride loop, and then `block` numbers the grid's rounds
    all_rounds: int = 0  # that the whole grid makes of such a loop, if this block has stopped in one
    accesses: list[tuple[Site, int, Tile]] = field(default_factory=list)  # with the address of the line
    exprs: list[SymbolicExpr | np.ndarray] = field(default_factory=list)  # of each access's first address
    firsts: dict[Site, tuple[int, SymbolicExpr | np.ndarray]] = field(default_factory=dict)
    waits: Counter[Site] = field(default_factory=Counter)
    loops: dict[tuple[str, int], tuple[SymbolicExpr | np.ndarray, ...]] = field(default_factory=dict)
    branches: dict[tuple[str, int], SymbolicExpr] = field(default_factory=dict)  # and masks, as first met
    dots: Counter[tuple[int, int, int, str]] = field(default_factory=Counter)
    counts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_COUNTS, 0.0))
    # By a loop's line and a field of `Loop`.
    looped: dict[tuple[int, str], float] = field(default_factory=lambda: defaultdict(float))
    operations: int = 0
    _loop_line: int = 0
    made_up: set[str] = field(default_factory=set)  # the arrays whose values were drawn
    _tiles: dict[Site, Tile] = field(default_factory=dict)
    _is_past_its_round: bool = False
    _awaited_loads: int = -1  # the depth of the loads that are in flight together, if any

    def program_id(self, axis: int) -> SymbolicExpr:
        below, size = math.prod(self.grid[:axis]), self.grid[axis]
        if size == math.prod(self.grid) > 1:  # Later rounds have numbers past the grid's end.
            return SymbolicExpr(lambda blocks: blocks.astype(np.int32))
        return SymbolicExpr(lambda blocks: (blocks // below % size).astype(np.int32))

    def compute(self, operation: str, elements: int, is_floating: bool) -> None:
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise InputError(
                f"one block is past the limit of {MAX_OPERATIONS:,} operations. Use more blocks."
            )
        if is_floating and operation != "cast_impl":
            self.counts["flops"] += elements
            self.looped[self._loop_line, "floats"] += elements * _INSTRUCTIONS.get(operation, 1)

    def reduce(self, elements: int, is_floating: bool) -> None:
        self.compute("reduce", elements, is_floating)
        self._awaited_loads = -1

    def dot(self, shape: tuple[int, ...], columns: int, dtype: str) -> None:
        self.dots[shape[-2], columns, shape[-1], dtype] += math.prod(shape[:-2])
        self.looped[self._loop_line, "dot_flops"] += 2 * math.prod(shape) * columns
        self._awaited_loads = -1

    def branch(self, frame: FrameType, condition: SymbolicExpr | np.ndarray) -> None:
        if isinstance(condition, SymbolicExpr):
            self.branches.setdefault((frame.f_code.co_filename, frame.f_lineno), condition)

    def loop(self, frame: FrameType, values: range, *bounds: SymbolicExpr | np.ndarray) -> Iterator[int]:
        """Yields the values that a loop runs for, and counts them."""
        is_outermost = self.stops_after_a_round and not (self.loops or self.accesses or self.all_rounds)
        if rounds := self._rounds_of(values, *bounds) if is_outermost else 0:
            self.all_rounds, values = rounds, values[:1]
        else:
            self.loops.setdefault((frame.f_code.co_filename, frame.f_lineno), bounds)
        yield from self.iterate(frame, values)
        self._is_past_its_round |= rounds > 0

    def iterate(self, frame: FrameType, values: Iterable[int]) -> Iterator[int]:
        outer, is_kept = self._loop_line, frame.f_lineno in self.loop_lines
        self._loop_line = line = frame.f_lineno if is_kept else outer
        self.looped[line, "entries"] += is_kept
        try:
            for value in values:
                self.compute("add", 1, False)
                if is_kept:
                    self.counts["iterations"] += 1
                    self.looped[line, "iterations"] += 1
                    self._awaited_loads = -1
                yield value
        finally:
            self._loop_line = outer

    def _rounds_of(
        self, values: range, start: SymbolicExpr | np.ndarray, *others: SymbolicExpr | np.ndarray
    ) -> int:
        """Returns the whole grid's rounds of a grid-stride loop, and 0 for any other loop."""
        blocks, is_common = self.grid[0], not any(isinstance(bound, SymbolicExpr) for bound in others)
        if not (
            is_common
            and isinstance(start, SymbolicExpr)
            and not start.loads
            and blocks == math.prod(self.grid)
        ):
            return 0
        first, second, next_round = map(int, start.at(np.array([0, 1, blocks])))
        if not 0 < (second - first) * blocks == next_round - first == values.step:
            return 0
        rounds = len(range(first, values.stop, second - first))
        return rounds if rounds > blocks else 0

    def access(
        self,
        kind: AccessKind,
        frame: FrameType,
        addresses: np.ndarray,
        mask: np.ndarray,
        dtype: np.dtype,
        expr: SymbolicExpr | np.ndarray,
    ) -> tuple[np.ndarray, SymbolicExpr | None]:
        """Records an access, and returns the values that it finds and their expression."""
        if self._is_past_its_round:
            raise NotByRoundsError
        self.compute("access", 1, False)
        self.looped[self._loop_line, "global_bytes"] += max(addresses.size, self.threads) * dtype.itemsize
        addresses = addresses.view(np.int64)
        mask = np.broadcast_to(mask, addresses.shape).astype(bool, copy=False)
        if not mask.any():
            return np.zeros(addresses.shape, dtype), None
        start = int(addresses.flat[mask.argmax()])
        array = min(max(round(start / ARRAY_SPACING) - 1, 0), len(self.memory) - 1)
        site = Site(
            frame.f_code.co_filename,
            frame.f_lineno,
            frame.f_lasti,
            kind,
            array,
            _last_line(frame.f_code, frame.f_lasti),
        )
        base = (array + 1) * ARRAY_SPACING
        line = start // LINE_BYTES * LINE_BYTES
        offsets, tile = addresses - line, self._tiles.get(site)
        if not (tile and np.array_equal(tile.offsets, offsets) and np.array_equal(tile.mask, mask)):
            widest = max(self.widths.get(line, 0) for line in range(site.line, site.last_line + 1))
            width = min(widest // dtype.itemsize, offsets.size // self.threads)
            tile = self._tiles[site] = _tile(offsets, mask, dtype.itemsize, max(width, 1))
        self.accesses.append((site, line - base, tile))
        self.exprs.append(expr)
        self.firsts.setdefault(site, (int(addresses.flat[0]), expr))

        depth = expr.loads if isinstance(expr, SymbolicExpr) else 0
        self.waits[site] += kind == "load" and depth > self._awaited_loads
        self._awaited_loads = max(depth, self._awaited_loads) if kind == "load" else -1
        memory = self.memory[array]
        if kind == "store":
            return np.zeros(1, dtype), None
        is_known = kind == "load" and (self.knows_floats or not memory.is_floating)
        if not is_known or (contents := memory.contents()) is None:
            self.made_up.add(memory.name)
            return _drawn(addresses.shape, dtype, self.seed), None
        read = partial(_read, contents[: len(contents) // dtype.itemsize * dtype.itemsize].view(dtype), base)
        return read(addresses), SymbolicExpr.of(read, expr, loads=1)

    def cannot_follow(self, error: Exception, own_folders: tuple[str, ...]) -> InputError:
        frames = [
            at for at in traceback.extract_tb(error.__traceback__) if not at.filename.startswith(own_folders)
        ]
        # The user's frames come first, and then perhaps NumPy's.
        users = [at for at in frames if "site-packages/numpy" not in at.filename] or frames
        where = location(users[-1].filename, users[-1].lineno or 0) if users else "the kernel"
        reason = error if isinstance(error, InputError) else f"capture cannot follow this line: {error}"
        return InputError(f"{where}: {reason}")

    def check_bounds(self) -> None:
        for site, line, tile in self.accesses:
            memory, first, end = self.memory[site.array], line + tile.span.start, line + tile.span.stop
            if first < 0 or end > memory.bytes:
                raise InputError(
                    f"{location(site.file, site.line)}: in block {self.block:,}, this {site.kind} reaches "
                    f"byte {first if first < 0 else end - 1:,} of {memory.name}, which has {memory.bytes:,} "
                    "bytes. Check its mask, its strides and the grid."
                )

    def first_difference(self, other: "BlockTrace") -> Site | None:
        for (site, line, tile), (its_site, its_line, its_tile) in zip(
            self.accesses, other.accesses, strict=False
        ):
            if (site, line) != (its_site, its_line) or not np.array_equal(tile.sectors, its_tile.sectors):
                return site
        shorter, longer = sorted((self.accesses, other.accesses), key=len)
        return longer[len(shorter)][0] if len(longer) > len(shorter) else None


def location(file: str, line: int) -> str:
    return f"{Path(file).name}:{line}, `{linecache.getline(file, line).strip()}`"


@cache
def _last_line(code: CodeType, bytecode_offset: int) -> int:
    first, last, *_ = list(code.co_positions())[bytecode_offset // 2]
    return max(first or 0, last or 0)


def _read(values: np.ndarray, base: int, addresses: np.ndarray) -> np.ndarray:
    return values.take((addresses.astype(np.int64) - base) // values.itemsize, mode="clip")


@cache
def _drawn(shape: tuple[int, ...], dtype: np.dtype, seed: int) -> np.ndarray:
    """Returns ones for seed 0, and otherwise numbers of either sign, so that most tests tell them apart."""
    numbers = np.random.default_rng(seed).integers(-60, 60, shape) if seed else np.ones(shape)
    numbers.flat[0] = -37 if seed and dtype.kind == "f" else numbers.flat[0] * (not seed)
    return (numbers > 0 if dtype.kind == "b" else numbers).astype(dtype)


def _tile(offsets: np.ndarray, mask: np.ndarray, element_bytes: int, width: int) -> Tile:
    """Deals the elements to warps as Triton does: along the most contiguous axis, `width` to each thread."""
    steps = [
        abs(int(offsets.flat[math.prod(offsets.shape[axis + 1 :])] - offsets.flat[0])) if size > 1 else 0
        for axis, size in enumerate(offsets.shape)
    ]
    order = sorted(range(offsets.ndim), key=lambda axis: -(steps[axis] or math.inf))
    flat, active = offsets.transpose(order).ravel(), mask.transpose(order).ravel()
    # Another access on the same line may be the wide one.
    while width > 1 and not _is_vector(flat.reshape(-1, width)[active[::width]], element_bytes):
        width //= 2
    used = flat[active]
    lowest = int(used.min()) // LINE_BYTES * LINE_BYTES
    by_warp = np.where(active, flat - lowest, INACTIVE).reshape(-1, min(WARP * width, flat.size))
    span = range(int(used.min()), int(used.max()) + element_bytes)
    return Tile(
        offsets, mask, by_warp, Requests.of(by_warp, element_bytes), distinct(used // SECTOR_BYTES), span
    )


def _is_vector(rows: np.ndarray, element_bytes: int) -> bool:
    is_aligned = not (rows[:, 0] % (rows.shape[1] * element_bytes)).any()
    return is_aligned and bool((np.diff(rows, axis=1) == element_bytes).all())

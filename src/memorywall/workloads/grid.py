"""A user's own kernel: a grid of thread blocks, described by what they load, store and compute.

Index patterns and Triton kernels both come to this. Every count is for one block, on average over the grid.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from memorywall._base.units import DRAM_BURST_BYTES, SECTOR_BYTES
from memorywall.workloads.operand import Operand
from memorywall.workloads.ops.library import LibraryKernel

WARP, LINE_BYTES, DRAM_ROW_BYTES = 32, 128, 1024
_BANKS, _BANK_BYTES = 32, 4
# A memory controller can gather the requests for one row from about this many bursts.
ROW_WINDOW_BURSTS = 2**16
# Triton generates four kinds of code: without MMA, with it, with Hopper's warp-group MMA, and Blackwell's.
_GENERATIONS = {7: 75, 9: 90, 10: 100, 11: 100}  # by a compute capability's first digits. Others are like 80.
CAPTURED_CAPABILITY, FP8_CAPABILITY = 90, 89
INACTIVE = -1  # the address of a thread that is masked off

AccessKind = Literal["load", "store", "atomic"]
Mma = Literal["", "mma", "wgmma", "tcgen05"]
Amount = Annotated[float, Field(ge=0, le=1e20)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=2**63)]
Whole = Annotated[int, Field(ge=0, le=2**63)]


class Requests(NamedTuple):
    """A request is one load or store instruction of one warp. Sectors and lines are summed over requests."""

    issued: Amount = 0
    wanted_bytes: Amount = 0
    distinct_bytes: Amount = 0  # where threads that share an element count once
    sectors: Amount = 0
    partial_sectors: Amount = 0  # of which a request leaves some bytes out
    lines: Amount = 0
    wavefronts: Amount = 0  # L1's cycles, since it has the banks of shared memory

    @classmethod
    def of(cls, addresses: np.ndarray, element_bytes: int) -> Self:
        """Counts the requests in a table of byte addresses, which has a row for each."""
        ordered = np.sort(addresses, axis=1)
        is_active = ordered != INACTIVE

        def firsts(grain: int) -> np.ndarray:
            return is_active & (np.diff(ordered // grain, axis=1, prepend=-2) != 0)

        elements = firsts(element_bytes)
        starts = np.flatnonzero(firsts(SECTOR_BYTES)[elements])
        filled = np.diff(starts, append=elements.sum()) * element_bytes
        counts = is_active[:, -1], is_active, elements, starts >= 0, filled < SECTOR_BYTES, firsts(LINE_BYTES)
        requests, wanted, different, *others = (int(flags.sum()) for flags in counts)
        found = cls(requests, wanted * element_bytes, different * element_bytes, *others)
        return found._replace(wavefronts=wavefronts(addresses))

    def scaled(self, factor: float) -> "Requests":
        return Requests(*(value * factor for value in self))


class Access(NamedTuple):
    """An access is one load, store or atomic in the kernel's code."""

    kind: AccessKind
    array: Whole  # its place among the grid's arrays
    requests: Requests
    waits: Amount = 0  # the times that it starts a round trip to memory, which later loads may join
    past_warps_bytes: Amount = 0  # in sectors, once L1 has merged the requests of one execution
    reread_share: Share = 0  # of those, the sectors that the block has touched before,
    reread_distance: Amount = 0  # and the bytes that it typically touches in between
    hottest_share: Share = 0  # of the grid's requests for lines, those that go to the busiest line
    line: Whole = 0
    source: str = ""
    copies: Amount = 1  # of its requests, where a tile has fewer elements than the block has threads
    last_line: Whole = 0

    def is_async(self, build: "Build") -> bool:
        """Tells whether it is a load that is copied ahead of its use."""
        lines = range(self.line, max(self.line, self.last_line) + 1)
        return self.kind == "load" and any(line in lines for line in build.async_lines)


class Array(NamedTuple):
    """`footprints` are the bytes of DRAM bursts that 1, 2, 4 and more consecutive blocks touch.

    `sliced_footprints` cut each block into the grid's `slices` of time, and count all blocks' first slices,
    then their second, and so on. They show what blocks that run side by side share at one time.

    `counted` replaces them where the cache simulator has replayed the whole kernel on one GPU. It holds the
    bytes that are read from L2, that miss there, and that DRAM reads and writes.
    """

    name: str
    bytes: Count  # that the whole grid touches
    row_miss_share: Share  # of its bursts, those that open a row of DRAM
    footprints: tuple[Amount, ...] = ()
    counted: tuple[Amount, Amount, Amount, Amount] | None = None
    # Of an array that is updated in place, these are the shares of its bytes that are loaded and stored.
    read_share: Share = 1
    written_share: Share = 1
    sliced_footprints: tuple[Amount, ...] = ()


class Dot(NamedTuple):
    """A block multiplies an m × k tile by a k × n one, so many `times`."""

    m: Count
    n: Count
    k: Count
    element_bytes: Count
    times: Amount
    passes: Count = 1  # of those times, how many make one `tl.dot`. It is three for tf32x3.


class Instructions(NamedTuple):
    """These are the counts of one warp in a stretch of compiled code."""

    issued: Amount = 0
    floats: Amount = 0  # among those, the additions and multiplications in fp32
    doubles: Amount = 0  # and those in fp64
    shared_bytes: Amount = 0  # of plain loads and stores
    matrix_bytes: Amount = 0  # that `ldmatrix` and `stmatrix` move
    operand_bytes: Amount = 0  # that warp-group MMA reads from shared memory
    spilled_bytes: Amount = 0
    barriers: Amount = 0
    shuffles: Amount = 0
    special_functions: Amount = 0  # such as exp
    mma_flops: Amount = 0
    mma_waits: Amount = 0  # until the tensor cores have finished all that was issued
    load_waits: Amount = 0  # for a batch of loads, whose first use comes before the next load
    global_bytes: Amount = 0


class Loop(NamedTuple):
    """This is a block's work in a loop, without that in inner ones. It shows how often unrolled code runs."""

    line: Whole
    iterations: Amount = 0
    global_bytes: Amount = 0  # of every thread, masked or not
    floats: Amount = 0  # an estimate of its threads' floating-point instructions, outside dots
    dot_flops: Amount = 0
    entries: Amount = 0  # how often it starts


class Build(NamedTuple):
    """A build is what the compiler made of a kernel for one compute capability, or else its `error`."""

    registers: Count = 32  # for each thread
    spilled_bytes: Whole = 0  # for each thread
    shared_bytes: Whole = 0
    stages: Count = 1
    async_lines: tuple[Whole, ...] = ()  # whose loads are copied ahead of their use
    mma: Mma = ""
    error: str = ""
    once: Instructions = Instructions()
    loops: tuple[tuple[Whole, Instructions], ...] = ()  # by their lines, each with one pass of its code


@dataclass(frozen=True, eq=False)
class Grid:
    """One launch with one config. `flops` in `dtype` take as long as its `dots` do, if it has any."""

    blocks: Count
    threads: Count
    arrays: tuple[Array, ...]
    accesses: tuple[Access, ...]
    flops: Amount = 0
    dtype: Literal["fp64", "fp32", "tf32", "bf16", "fp16", "fp8"] = "fp32"
    dots: tuple[Dot, ...] = ()
    iterations: Amount = 0  # of its loops
    loops: tuple[Loop, ...] = ()  # that the compiler has left as loops
    bank_cycles: Amount = 0  # of shared memory, outside dots
    longest_block: Amount = 1  # its work over the mean
    rounds: Amount = 1  # of a persistent block's outer loop. Each counts as one block in the footprints.
    slices: Count = 1
    config: dict[str, bool | int | float | str] = field(default_factory=dict)
    builds: dict[int, Build] = field(default_factory=lambda: {CAPTURED_CAPABILITY: Build()})
    compiler: Callable[[int], Build] | None = None  # only in the process that captured it

    def __post_init__(self) -> None:
        lengths = {len(array.footprints) for array in self.arrays if not array.counted}
        if not self.builds or not self.arrays or len(lengths) > 1 or 0 in lengths:
            raise ValueError("a grid needs a build, and arrays with as many footprints each")
        sliced = {len(array.sliced_footprints) for array in self.arrays}
        if self.slices > 1 and sliced != {(self.slices * self.blocks - 1).bit_length() + 1}:
            raise ValueError("a grid with slices needs their footprints in each array")
        if any(access.array >= len(self.arrays) for access in self.accesses):
            raise ValueError("an access is to an array that the grid does not have")

    @property
    def counted_flops(self) -> float:
        """Returns a block's FLOPs as they are reported: 2·m·n·k for a dot, whatever its precision."""
        return sum(2 * dot.m * dot.n * dot.k * dot.times / dot.passes for dot in self.dots) or self.flops

    def build_for(self, capability: int) -> tuple[int, Build]:
        """Returns the build for a compute capability, or else for the one whose code is most alike."""
        if self.compiler and capability not in self.builds:
            self.builds[capability] = self.compiler(capability)

        def unlikeness(built: int) -> tuple[bool, bool, int]:
            is_other = _GENERATIONS.get(built // 10) != _GENERATIONS.get(capability // 10)
            return is_other, built > capability, abs(built - capability)

        nearest = min(self.builds, key=unlikeness)
        return nearest, self.builds[nearest]

    def build_each_generation(self) -> None:
        """Compiles all that a saved program needs, since that is read without Triton."""
        for capability in _GENERATIONS.values():
            self.build_for(capability)
        if self.build_for(80)[1].error:
            self.build_for(FP8_CAPABILITY)

    def accesses_of(self, array: int, *kinds: AccessKind) -> list[Access]:
        return [access for access in self.accesses if access.array == array and access.kind in kinds]


@dataclass(frozen=True, kw_only=True)
class GridKernel(LibraryKernel):
    """A launch of a user's kernel. Of several configs it runs the fastest, as `triton.autotune` does."""

    configs: tuple[Grid, ...]
    title: str = "the kernel"

    @classmethod
    def of(cls, configs: Sequence[Grid], title: str = "the kernel") -> Self:
        """Each array becomes an operand, of the size that the configs touch."""
        followed = [grid for grid in configs if grid.accesses] or configs  # which leaves out failed builds
        first, operands = followed[0], []
        for place, array in enumerate(first.arrays):
            size = min(grid.arrays[place].bytes for grid in followed)
            read, written = (
                any(grid.accesses_of(place, kind, "atomic") for grid in configs) for kind in ("load", "store")
            )
            operands.append(Operand(array.name, "fp8", (1, size), read=read, written=written))
        return cls(
            "tiles" if first.dots else "sweep",
            first.dtype,
            family="stream",
            arrays=tuple(operands),
            operations=round(min(grid.counted_flops * grid.blocks for grid in followed)),
            configs=tuple(configs),
            title=title,
        )

    @property
    def costed_flops(self) -> float:
        return min((grid.flops * grid.blocks for grid in self.configs if grid.accesses), default=self.flops)


def config_text(config: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())


def distinct(values: np.ndarray) -> np.ndarray:
    """Returns what `np.unique` does. Sorting is several times faster than its hash table."""
    ordered = np.sort(values, axis=None)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]


def row_miss_share(addresses: np.ndarray) -> float:
    """Returns the DRAM rows over the bursts, among accesses that are in flight together."""
    bursts = distinct(addresses // DRAM_BURST_BYTES)
    return len(distinct(bursts // (DRAM_ROW_BYTES // DRAM_BURST_BYTES))) / max(len(bursts), 1)


def wavefronts(addresses: np.ndarray) -> int:
    """Each row of byte addresses is a request, and takes as many cycles as its busiest bank has words."""
    words = np.sort(addresses, axis=1) // _BANK_BYTES
    rows, columns = np.nonzero((np.diff(words, axis=1, prepend=-2) != 0) & (words >= 0))
    banks = np.bincount(rows * _BANKS + words[rows, columns] % _BANKS, minlength=len(words) * _BANKS)
    return int(banks.reshape(-1, _BANKS).max(axis=1).sum())


def hottest_line(addresses: np.ndarray) -> tuple[int, float]:
    """Returns the cache line that most requests of a table touch, and its share of all their lines."""
    lines = np.sort(addresses, axis=1) // LINE_BYTES
    found, counts = np.unique(
        lines[(np.diff(lines, axis=1, prepend=-2) != 0) & (lines >= 0)], return_counts=True
    )
    return int(found[counts.argmax()]), float(counts.max() / counts.sum())

"""The compiled loops of the exact cache simulator. `cache.py` is their interface.

A cache is an array of sets. A set lists its `lines`, the most recently used first, and their `sectors`:
a valid bit for each in the low half of a word, and a dirty bit in the high half. A way with no valid sector
is empty, and empty ways come last. Indices are unsigned, which spares Numba's check for negative ones.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from memorywall._base.compiling.loops import compiled

Word = np.uint64
Words = NDArray[np.uint64]
Flags = NDArray[np.bool_]
Sms = NDArray[np.uint32]
Sets = NDArray[np.void]
# (sets, log2 of a line's bytes, log2 of a sector's bytes, whether sets are hashed)
Mapping = tuple[Word, Word, Word, bool]

MAX_SECTORS_PER_LINE = 32
_ZERO, _ONE, _HALF = Word(0), Word(1), Word(32)
_VECTOR_WAYS = 32  # wider sets are searched one way at a time
_GOLDEN_RATIO = Word(0x9E3779B97F4A7C15)

_helper = njit(forceinline=True, error_model="numpy")
_loop = compiled(nogil=True, error_model="numpy")


def empty_sets(sets: int, ways: int) -> Sets:
    """Returns empty cache sets. The ways are in the dtype, so Numba compiles the search for that width."""
    return np.zeros(sets, [("lines", Word, (ways,)), ("sectors", Word, (ways,))])


def dirty_sectors(cache: Sets) -> int:
    return int(np.bitwise_count(cache["sectors"] >> _HALF).sum())


class _Lanes:
    """Emits vector instructions on one row of a set. They spare branches, and Numba finds none itself."""

    def __init__(self, context: Any, builder: Any, row_type: Any, row: Any) -> None:
        self.builder, self.width = builder, min(row_type.shape[0], _VECTOR_WAYS)
        self.type = ir.VectorType(ir.IntType(64), self.width)
        data = context.make_array(row_type)(context, builder, row).data
        self.pointer = builder.bitcast(data, self.type.as_pointer())
        self.row = builder.load(self.pointer, align=8)

    def shuffle(self, first: Any, order: list[int]) -> Any:
        """Emits a vector shuffle. Index 0 is the scalar `first`, and the row's lanes count from `width`."""
        single = self.builder.insert_element(self.type(None), first, ir.IntType(32)(0))
        return self.builder.shuffle_vector(single, self.row, ir.VectorType(ir.IntType(32), self.width)(order))

    def broadcast(self, value: Any) -> Any:
        return self.shuffle(value, [0] * self.width)


@intrinsic
def _way_or_last(_: Any, row: Any, value: Any) -> Any:
    """Returns the first index of `value` in the row, or else the last index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _Lanes(context, builder, signature.args[0], arguments[0])
        equal = builder.icmp_unsigned("==", lanes.row, lanes.broadcast(arguments[1]))
        mask = builder.zext(builder.bitcast(equal, ir.IntType(lanes.width)), ir.IntType(64))
        return builder.cttz(builder.or_(mask, mask.type(1 << lanes.width - 1)), ir.IntType(1)(1))

    return types.uint64(row, types.uint64), emit


@intrinsic
def _push_front(_: Any, row: Any, way: Any, value: Any) -> Any:
    """Sets `row[: way + 1] = [value, *row[:way]]` with vector instructions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _Lanes(context, builder, signature.args[0], arguments[0])
        pushed = lanes.shuffle(arguments[2], [0, *range(lanes.width, 2 * lanes.width - 1)])
        moves = builder.icmp_signed("<=", lanes.type(list(range(lanes.width))), lanes.broadcast(arguments[1]))
        builder.store(builder.select(moves, pushed, lanes.row), lanes.pointer, align=8)
        return context.get_dummy_value()

    return types.void(row, types.uint64, types.uint64), emit


@_helper
def _locate(address: Word, mapping: Mapping) -> tuple[Word, Word, Word]:
    """Returns the address's set, its line, and its sector's valid bit."""
    sets, line_shift, sector_shift, hashed = mapping
    line = address >> line_shift
    rotated = line % sets + ((line // sets * _GOLDEN_RATIO) >> _HALF) if hashed else line
    index = rotated % sets if sets & (sets - _ONE) else rotated & (sets - _ONE)
    return index, line, _ONE << ((address - (line << line_shift)) >> sector_shift)


@_helper
def _find(held: Any, line: Word, bit: Word) -> int:
    """Returns the way in which the sector is valid, or -1."""
    for way in range(len(held.lines)):
        if held.lines[way] == line:
            return way if held.sectors[way] & bit else -1
    return -1


@_helper
def _touch(held: Any, line: Word, bits: Word) -> tuple[bool, int]:
    """Makes the line the most recently used and sets its `bits`. Returns (missed, dirty sectors evicted)."""
    if held.lines[0] == line:
        missed = held.sectors[0] & bits == _ZERO
        held.sectors[0] |= bits
        return missed, 0
    narrow, way = len(held.lines) <= _VECTOR_WAYS, _ZERO
    if narrow:
        way = _way_or_last(held.lines, line)  # type: ignore[call-arg]
    else:
        while way + _ONE < len(held.lines) and held.lines[way] != line:
            way += _ONE
    kept = held.sectors[way] * Word(held.lines[way] == line)
    dirty, evicted = (held.sectors[way] ^ kept) >> _HALF, 0
    if narrow:
        _push_front(held.lines, way, line)
        _push_front(held.sectors, way, kept | bits)
    else:
        for later in range(np.int64(way), 0, -1):
            held.lines[later], held.sectors[later] = held.lines[later - 1], held.sectors[later - 1]
        held.lines[0], held.sectors[0] = line, kept | bits
    while dirty:
        dirty &= dirty - _ONE
        evicted += 1
    return kept & bits == _ZERO, evicted


@_helper
def _invalidate(held: Any, line: Word, bit: Word) -> None:
    way = _find(held, line, bit)
    if way >= 0:
        held.sectors[way] ^= bit
        if held.sectors[way] == _ZERO:
            for later in range(way + 1, len(held.lines)):
                held.lines[later - 1], held.sectors[later - 1] = held.lines[later], held.sectors[later]
            held.sectors[len(held.lines) - 1] = _ZERO


@_loop
def replay_l1(addresses: Words, writes: Flags, sms: Sms, l1: Sets, mapping: Mapping, hit: Flags) -> None:
    """Marks each access that hits. `l1` holds the SMs' caches one after another."""
    for access in range(len(addresses)):
        index, line, bit = _locate(addresses[access], mapping)
        held = l1[sms[access] * mapping[0] + index]
        if not writes[access] or _find(held, line, bit) >= 0:
            hit[access] = not _touch(held, line, bit)[0]


@_loop
def replay_l2(
    addresses: Words, writes: Flags, sms: Sms, l2: Sets, mapping: Mapping, partitions: Word | None
) -> tuple[int, int, int, int]:
    """Replays accesses through L2. Returns read misses, write misses, and DRAM sectors read and written.

    Set `i` lies in partition `i % partitions`, and a copy goes to the set of the same rank in the reader's
    partition. None stands for one partition, for which Numba compiles a leaner loop.
    """
    misses = write_misses = far_hits = dram_writes = 0
    for access in range(len(addresses)):
        home, line, bit = _locate(addresses[access], mapping)
        write, asked = writes[access], home
        if partitions is not None:
            first = home - home % partitions
            if write:
                for partition in range(partitions):
                    if first + partition != home:
                        _invalidate(l2[first + partition], line, bit)
            else:
                asked = first + sms[access] % partitions
        missed, evicted = _touch(l2[asked], line, bit | bit << _HALF if write else bit)
        misses += missed
        write_misses += missed & write
        dram_writes += evicted
        if partitions is not None and missed and asked != home:
            missed, evicted = _touch(l2[home], line, bit)
            far_hits += not missed
            dram_writes += evicted
    read_misses = misses - write_misses
    return read_misses, write_misses, read_misses - far_hits, dram_writes

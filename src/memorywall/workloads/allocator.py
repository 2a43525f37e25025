"""Addresses for tensors, reused as PyTorch's caching allocator reuses them.

Reuse matters to a cache: a buffer that is written again while still in L2 never reaches DRAM.
"""

from typing import NamedTuple

# PyTorch's sizes. Requests up to `SMALL_BYTES` have segments of their own.
SMALL_BYTES = 2**20
ALIGNMENT = 512
PAGE_BYTES = 2 * 2**20
SHARED_BELOW_BYTES = 10 * 2**20
_SHARED_SEGMENT = 20 * 2**20


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class _Block(NamedTuple):
    """Blocks sort by size, then address, which is the order of best fit."""

    size: int
    address: int
    segment: int
    small: bool


class Allocator:
    """Best fit within segments: a block is split on request, and joins its free neighbours when freed."""

    def __init__(self) -> None:
        self._end = 0
        self._free: list[_Block] = []
        self._used: dict[int, _Block] = {}

    def reserve(self, size: int) -> int:
        """Returns the address of a range that was never used, and is never freed."""
        self._end += size
        return self._end - size

    def allocate(self, size: int) -> int:
        needed = aligned(size)
        small = needed <= SMALL_BYTES
        block = min((b for b in self._free if b.small == small and b.size >= needed), default=None)
        if block is None:
            block = self._new_segment(needed, small)
        else:
            self._free.remove(block)
        if block.size - needed > (0 if small else SMALL_BYTES):
            self._free.append(_Block(block.size - needed, block.address + needed, block.segment, small))
            block = _Block(needed, block.address, block.segment, small)
        self._used[block.address] = block
        return block.address

    def free(self, address: int) -> None:
        block = self._used.pop(address)
        start, end = address, address + block.size
        for other in [b for b in self._free if b.segment == block.segment]:
            if other.address == end or other.address + other.size == start:
                self._free.remove(other)
                start, end = min(start, other.address), max(end, other.address + other.size)
        self._free.append(_Block(end - start, start, block.segment, block.small))

    def _new_segment(self, needed: int, small: bool) -> _Block:
        size = (
            _SHARED_SEGMENT
            if not small and needed < SHARED_BELOW_BYTES
            else -(-needed // PAGE_BYTES) * PAGE_BYTES
        )
        address = self.reserve(size)
        return _Block(size, address, address, small)

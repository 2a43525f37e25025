"""The parts that a plan divides a step into: the model's blocks, and pieces of the loss and the update."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from itertools import takewhile
from typing import NamedTuple

KEEP, SELECTIVE, FULL = "keep", "selective", "full"
# Selective recomputation keeps the results of operators that have one of these in their names.
_EXPENSIVE = ("mm", "convolution", "attention")

LEAST_VOCABULARY, LEAST_LOGITS = 8192, 2**26  # from which a loss is split
_PIECE_LOGITS, _LEAST_PIECE_ROWS = 2**27, 1024
_CHUNKS, _LEAST_CHUNK_BYTES = 16, 2**24
# A streamed chunk is smaller than a resident one. One arrives, one is updated and one leaves.
STREAMED_SHARE, STAGED_CHUNKS = 0.25, 3
_LEAST_BLOCKS = 6
MOST_KEPT_MASKS = 3  # of a compiled block's dropouts. Adapters have more, which would outweigh its input.
_MOST_COMPILED_KINDS = 7  # Each takes about five seconds, and the first three times as long.
HOST_BOUND_SECONDS = 3e-3  # A compiled forward pass that takes longer is not waiting for the host.
_LEAST_COMMON_BLOCKS, _COMMON_SHARE = 4, 1 / 3


class Mode(NamedTuple):
    """A mode says how a block runs: what its backward pass recomputes, and whether it is compiled."""

    recomputation: str = KEEP
    is_compiled: bool = False
    is_graphed: bool = False  # whether its compiled passes are replayed as CUDA graphs


PLAIN, COMPILED, GRAPHED = Mode(), Mode(FULL, True), Mode(FULL, True, True)


def is_expensive(operator: str) -> bool:
    return operator.endswith(_EXPENSIVE[0]) or any(word in operator for word in _EXPENSIVE[1:])


def repeated_blocks(paths: Iterable[str]) -> list[str]:
    """Picks a model's blocks from the paths of its modules: the outermost numbered ones that hold others.

    A few stages that each hold several blocks, as in a ResNet, give way to those blocks.
    """
    numbered: dict[str, None] = {}
    for parts in (path.split(".") for path in paths):
        numbered |= {
            ".".join(parts[: end + 1]): None for end in range(len(parts) - 1) if parts[end].isdigit()
        }

    def outermost(names: list[str]) -> list[str]:
        found: list[str] = []
        for name in names:
            if not name.startswith(tuple(f"{outer}." for outer in found)):
                found.append(name)
        return found

    blocks = outermost(list(numbered))
    inner = outermost([name for name in numbered if name not in blocks])
    return inner if len(blocks) < _LEAST_BLOCKS and len(inner) >= 2 * len(blocks) else blocks


def planned_blocks(is_batch_norm: Mapping[str, bool]) -> list[str]:
    """Takes the modules by their paths, and returns the repeated blocks, after any stem with a batch norm.

    The stem of a convolutional network holds its largest feature maps, so it is worth recomputing too.
    """
    if not (blocks := repeated_blocks(is_batch_norm)):
        return []
    for path in takewhile(lambda path: not f"{path}.".startswith(f"{blocks[0]}."), is_batch_norm):
        owners = (".".join(path.split(".")[:end]) for end in range(1, path.count(".") + 1))
        stems = [owner for owner in owners if not any(block.startswith(f"{owner}.") for block in blocks)]
        if stems and is_batch_norm[path]:
            return [stems[0], *blocks]
    return blocks


def compiled_kinds(saved_bytes: Counter[Hashable]) -> list[Hashable]:
    """Returns the kinds of block that are compiled: those whose plain blocks save the most bytes."""
    return [kind for kind, _ in saved_bytes.most_common(_MOST_COMPILED_KINDS)]


def common_kinds(blocks: Counter[Hashable]) -> list[Hashable]:
    """Returns the kinds with enough blocks to pay for a second compiled form, and for CUDA graphs."""
    least = max(_LEAST_COMMON_BLOCKS, _COMMON_SHARE * blocks.total())
    return [kind for kind, count in blocks.items() if count >= least]


def piece_rows(vocabulary: int) -> int:
    """Returns the tokens in one piece of a loss. With fewer, its matmuls would be bound by memory."""
    return max(_PIECE_LOGITS // vocabulary // _LEAST_PIECE_ROWS, 1) * _LEAST_PIECE_ROWS


def chunk_bytes(weight_bytes: int) -> int:
    """Returns the weights that one chunk of an update has. More chunks would take more of the host's time."""
    return max(weight_bytes // _CHUNKS, _LEAST_CHUNK_BYTES)

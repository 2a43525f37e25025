"""What a block of a language model is made of. A model is these features, whatever its family is called."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class HeadAttention:
    """Each of the `kv_heads` serves a group of the query heads."""

    heads: int
    kv_heads: int
    head_width: int
    window: int | None = None  # the positions that a query sees, and that the cache keeps
    chunked: bool = False  # whether windows lie end to end, and do not slide
    qkv_bias: bool = False
    out_bias: bool = False
    qk_norm: Literal["", "head", "all"] = ""  # queries and keys are normed over each head, or over all
    gated: bool = False  # a second query-sized projection gates the result
    sinks: bool = False  # each head has a learned score that belongs to no key
    keys_are_values: bool = False  # one projection makes both, though the cache keeps each
    borrows_cache: bool = False  # it has no keys of its own, and reads the last like layer's


@dataclass(frozen=True)
class LatentAttention:
    """The cache keeps one short vector for each position, from which every head's key and value follow."""

    heads: int
    query_rank: int | None
    kv_rank: int
    plain_width: int  # the part of a head's key that comes from the latent vector
    rotary_width: int  # and the part that carries its position
    value_width: int


@dataclass(frozen=True)
class LinearAttention:
    """A gated delta rule. It keeps a matrix for each value head, however long the context."""

    key_heads: int
    value_heads: int
    key_width: int
    value_width: int
    taps: int  # of the convolution before it


@dataclass(frozen=True)
class Mlp:
    width: int
    bias: bool = False
    has_own_gate: bool = False  # as a shared expert may: one weight for each token scales it
    gated: bool = True  # a third matrix gates the activation


@dataclass(frozen=True)
class Experts:
    """Gated MLPs, of which a router picks `chosen` for each token."""

    count: int
    chosen: int
    width: int
    bias: bool = False

    def in_use(self, tokens: int) -> int:
        """How many get a token, on average, if each token picks evenly."""
        return round(self.count * (1 - (1 - self.chosen / self.count) ** tokens))


class WeightFormat(NamedTuple):
    """`narrow_inputs` says that the matmul runs in the stored precision, where a card can.

    A `precision` has one 16-bit scale for each group. A format with other scales takes the precision of the
    same size, and keeps its own name as an `alias`.
    """

    precision: str
    narrow_inputs: bool = False
    alias: str = ""


@dataclass(frozen=True)
class Tower:
    """A vision or audio encoder with its projector. It takes memory, and a step of text does not run it."""

    name: str  # of its section in the file
    matrices: int = 0  # the parameters in its blocks' matrices
    others: int = 0
    is_counted: bool = True  # if not, it has an unknown number of further parameters
    stored: WeightFormat | None = None  # of the matrices


@dataclass(frozen=True)
class DecoderBlock:
    """Every token goes through `mlp`. Beside `experts`, that is the shared expert."""

    mixer: HeadAttention | LatentAttention | LinearAttention
    mlp: Mlp | None
    experts: Experts | None = None
    norms: int = 2
    formats: tuple[tuple[str, WeightFormat], ...] = ()  # of the matrices that its file quantises, by name
    parallel: bool = False  # the mixer and the MLP read the same input

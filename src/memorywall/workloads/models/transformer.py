"""The shape of a decoder-only transformer, and the four GPT-2 models."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

from memorywall.errors import InputError
from memorywall.workloads.models.features import DecoderBlock, HeadAttention, Mlp, Tower, WeightFormat


@dataclass(frozen=True)
class Transformer:
    """The sizes are those of a usual block. Where blocks have more features, `described` lists each.

    The `family` gpt2 has the plain step, and every other the fused one.
    """

    name: str
    family: str
    layers: int
    heads: int
    kv_heads: int
    head_width: int
    width: int
    mlp_width: int
    vocabulary: int
    max_context: int
    tied_embedding: bool
    attention_bias: bool
    mlp_bias: bool
    _: KW_ONLY
    described: tuple[DecoderBlock, ...] = field(default=(), repr=False)
    # The sizes for which they were described, so that a change to those cannot go unheeded.
    described_for: tuple[int, ...] = field(default=(), repr=False, compare=False)
    head_bias: bool = False
    final_norm_bias: bool = False
    towers: tuple[Tower, ...] = ()
    # A table with a row for each token of this vocabulary gives each block an input of this width.
    block_inputs: tuple[int, int] | None = None
    # Precisions, as its file gives them.
    dtype: str = "fp16"
    kv_dtype: str | None = None
    head_format: WeightFormat | None = None
    embedding_format: WeightFormat | None = None
    stored_as_in: str = ""  # which program those follow, where programs differ
    unknown_precision: str = ""  # why those cannot be used
    remarks: tuple[str, ...] = ()  # on the parts of its file that are no part of the step

    def __post_init__(self) -> None:
        sizes = self.layers, self.heads, self.kv_heads, self.head_width, self.mlp_width
        if self.described and self.described_for not in ((), sizes):
            raise InputError(
                f"the blocks of {self.name} have sizes of their own. Change them in its config.json."
            )
        object.__setattr__(self, "described_for", sizes if self.described else ())

    @property
    def is_fused(self) -> bool:
        return self.family != "gpt2"

    @cached_property
    def blocks(self) -> tuple[DecoderBlock, ...]:
        bias = self.attention_bias
        mixer = HeadAttention(self.heads, self.kv_heads, self.head_width, qkv_bias=bias, out_bias=bias)
        return self.described or (DecoderBlock(mixer, Mlp(self.mlp_width, self.mlp_bias)),) * self.layers

    @property
    def weight_formats(self) -> set[WeightFormat]:
        """Those to which its file quantises."""
        of_blocks = {stored for block in self.blocks for _, stored in block.formats}
        return of_blocks | {it for it in (self.head_format, self.embedding_format) if it}

    @property
    def uncounted(self) -> list[str]:
        """The towers whose size is not known. With any, a footprint is a lower bound."""
        return [tower.name for tower in self.towers if not tower.is_counted]


def gpt2(name: str, layers: int, heads: int, width: int) -> Transformer:
    return Transformer(
        name,
        "gpt2",
        layers,
        heads,
        kv_heads=heads,
        head_width=width // heads,
        width=width,
        mlp_width=4 * width,
        vocabulary=50257,
        max_context=1024,
        tied_embedding=True,
        attention_bias=True,
        mlp_bias=True,
    )


GPT2 = {
    model.name: model
    for model in (
        gpt2("gpt2", 12, 12, 768),
        gpt2("gpt2-medium", 24, 16, 1024),
        gpt2("gpt2-large", 36, 20, 1280),
        gpt2("gpt2-xl", 48, 25, 1600),
    )
}

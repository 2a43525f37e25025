"""Counts the parameters of vision and audio encoders, as Hugging Face builds them."""

from collections.abc import Callable
from typing import NamedTuple

from memorywall.records.foreign.model_config.keys import Keys


class Encoder(NamedTuple):
    matrices: int  # the parameters in its blocks' matrices, which a file may quantise
    others: int
    width: int  # of what it hands to the projector


def linear(inputs: int, outputs: int, bias: bool = True) -> int:
    return (inputs + bias) * outputs


def side(keys: Keys, name: str) -> int:
    """For a key that is one size, or a square's height and width."""
    both = keys.get(name)
    if isinstance(both, list) and len(both) == 2 and both[0] == both[1]:
        return Keys({name: both[0]}, keys.path).size(name)
    return keys.size(name)


def _blocks(keys: Keys, vectors: int, gated: bool = False, bias: bool = True, mlp: int = 0) -> Encoder:
    """Each block has `vectors` norm weights and biases of the encoder's width. `bias` is the MLP's first."""
    layers, width = keys.size("num_hidden_layers"), keys.size("hidden_size")
    mlp = mlp or keys.size("intermediate_size")
    matrices = 4 * width**2 + (2 + gated) * width * mlp
    return Encoder(layers * matrices, layers * (vectors * width + bias * (1 + gated) * mlp), width)


def _plus(blocks: Encoder, others: int, width: int = 0) -> Encoder:
    return Encoder(blocks.matrices, blocks.others + others, width or blocks.width)


def _patch(keys: Keys, bias: bool = False) -> int:
    """The projection of a patch's pixels."""
    frames = keys.size("temporal_patch_size") if "temporal_patch_size" in keys.defaults else 1
    pixels = keys.size("num_channels") * frames * side(keys, "patch_size") ** 2
    return linear(pixels, keys.size("hidden_size"), bias)


def _positions(keys: Keys) -> int:
    """The table of position embeddings, with a row for each patch."""
    return (side(keys, "image_size") // side(keys, "patch_size")) ** 2 * keys.size("hidden_size")


def _merger(keys: Keys) -> int:
    """Qwen's projector is a part of its encoder: an MLP over a square of patches."""
    merged = keys.size("hidden_size") * keys.size("spatial_merge_size") ** 2
    return linear(merged, merged) + linear(merged, keys.size("out_hidden_size"))


def _clip(keys: Keys) -> Encoder:
    """A class token has an embedding and a position, and there is a layer norm at each end."""
    blocks = _blocks(keys, vectors=9)
    return _plus(blocks, _patch(keys) + _positions(keys) + 6 * blocks.width)


def _siglip(keys: Keys) -> Encoder:
    """Its pooling head is one more block."""
    blocks = _blocks(keys, vectors=9)
    head = (blocks.matrices + blocks.others) // keys.size("num_hidden_layers") - blocks.width
    ends = _patch(keys, bias=True) + _positions(keys) + 2 * blocks.width
    return _plus(blocks, ends + head * keys.flag("vision_use_head"))


def _pixtral(keys: Keys) -> Encoder:
    blocks = _blocks(keys, vectors=2, gated=True, bias=False)
    return _plus(blocks, _patch(keys) + blocks.width)


def _qwen2(keys: Keys) -> Encoder:
    blocks = _blocks(keys, vectors=9, mlp=keys.size("hidden_size") * keys.size("mlp_ratio"))
    return _plus(blocks, _patch(keys) + 2 * blocks.width + _merger(keys))


def _qwen2_5(keys: Keys) -> Encoder:
    blocks = _blocks(keys, vectors=7, gated=True)
    return _plus(blocks, _patch(keys) + blocks.width + _merger(keys))


def _qwen3(keys: Keys) -> Encoder:
    """Some blocks have a merger of their own, which feeds one of the language model's layers."""
    blocks = _blocks(keys, vectors=9)
    norm = 2 * blocks.width * keys.size("spatial_merge_size") ** 2
    deep = len(keys.items(int, "deepstack_visual_indexes")) * (norm + _merger(keys))
    ends = _patch(keys, bias=True) + (keys.size("num_position_embeddings") + 2) * blocks.width
    return _plus(blocks, ends + _merger(keys) + deep)


def _glm(keys: Keys) -> Encoder:
    """`intermediate_size` is the projector's. The blocks' MLPs are as wide as the output."""
    out = keys.size("out_hidden_size")
    blocks = _blocks(keys, 2 + 3 * keys.flag("attention_bias"), gated=True, bias=False, mlp=out)
    downsample = linear(blocks.width * keys.size("spatial_merge_size") ** 2, out)
    projector = out * (out + 2 + 3 * keys.size("intermediate_size"))
    return _plus(
        blocks, _patch(keys, bias=True) + _positions(keys) + 2 * blocks.width + downsample + projector
    )


def _llama4(keys: Keys) -> Encoder:
    adapter = keys.size("intermediate_size") * keys.size("projector_input_dim")
    return _plus(
        _clip(keys), adapter + keys.size("projector_output_dim") ** 2, keys.size("vision_output_dim")
    )


def _intern(keys: Keys) -> Encoder:
    norms = 2 * (1 + (keys.get("norm_type") == "layer_norm")) + 2 * keys.flag("use_qk_norm")
    blocks = _blocks(keys, vectors=4 + norms + 3 * keys.flag("attention_bias"))
    vectors = 2 if keys.flag("use_mean_pooling") else 4
    return _plus(blocks, _patch(keys, bias=True) + _positions(keys) + vectors * blocks.width)


def _kimi(keys: Keys) -> Encoder:
    blocks, positions = _blocks(keys, vectors=9), keys.size("pos_emb_height") * keys.size("pos_emb_width")
    return _plus(blocks, _patch(keys, bias=True) + (positions + 2) * blocks.width)


def _gemma4_vision(keys: Keys) -> Encoder:
    layers, width, head = map(keys.size, ("num_hidden_layers", "hidden_size", "head_dim"))
    heads = keys.size("num_attention_heads") + keys.size("num_key_value_heads")
    matrices = width * (2 * heads * head + 3 * keys.size("intermediate_size"))
    ends = _patch(keys) + 2 * keys.size("position_embedding_size") * width
    return Encoder(layers * matrices, layers * (4 * width + 2 * head) + ends, width)


def _gemma4_audio(keys: Keys) -> Encoder:
    """A conformer. In units of width², a block's MLPs have 16, attention 5 and the convolution 3."""
    layers, width, out = map(keys.size, ("num_hidden_layers", "hidden_size", "output_proj_dims"))
    if len(channels := keys.items(int, "subsampling_conv_channels")) != 2 or min(channels) < 1:
        raise keys.error("subsampling_conv_channels", "give two sizes.")
    first, second = channels
    vectors = (9 + keys.size("conv_kernel_size")) * width + width // keys.size("num_attention_heads")
    subsampling = 10 * first + (9 * first + 1) * second + first // 4 * second * width
    return Encoder(layers * 24 * width**2, layers * vectors + subsampling + linear(width, out), out)


def _whisper(keys: Keys) -> Encoder:
    blocks = _blocks(keys, vectors=8)
    convolutions = sum(linear(3 * it, blocks.width) for it in (keys.size("num_mel_bins"), blocks.width))
    return _plus(blocks, convolutions + (keys.size("max_source_positions") + 2) * blocks.width)


COUNTS: dict[str, Callable[[Keys], Encoder]] = {
    "clip": _clip,
    "siglip": _siglip,
    "pixtral": _pixtral,
    "qwen2": _qwen2,
    "qwen2_5": _qwen2_5,
    "qwen3": _qwen3,
    "glm": _glm,
    "llama4": _llama4,
    "intern": _intern,
    "kimi": _kimi,
    "gemma4_vision": _gemma4_vision,
    "gemma4_audio": _gemma4_audio,
    "whisper": _whisper,
}

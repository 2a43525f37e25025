"""Counts the parameters of a multimodal model's vision and audio towers: encoders and projectors."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from memorywall.records.foreign.model_config.keys import MAX_SIZE, Keys, read_data
from memorywall.workloads.models.transformer import Tower, Transformer


class Encoder(NamedTuple):
    matrices: int  # the parameters in its blocks' matrices, which a file may quantise
    others: int
    width: int  # of what it hands to the projector


def linear(inputs: int, outputs: int, bias: bool = True) -> int:
    return (inputs + bias) * outputs


def side(keys: Keys, name: str) -> int:
    """Reads a key that is one size, or a square's height and width."""
    both = keys.get(name)
    if isinstance(both, list) and len(both) == 2 and both[0] == both[1]:
        return Keys({name: both[0]}, keys.path).size(name)
    return keys.size(name)


def _blocks(keys: Keys, vectors: int, gated: bool = False, bias: bool = True, mlp: int = 0) -> Encoder:
    """Counts the parameters of an encoder's blocks.

    Each block has `vectors` norm weights and biases of the encoder's width. `bias` says whether the MLP's
    first layer has a bias.
    """
    layers, width = keys.size("num_hidden_layers"), keys.size("hidden_size")
    mlp = mlp or keys.size("intermediate_size")
    matrices = 4 * width**2 + (2 + gated) * width * mlp
    return Encoder(layers * matrices, layers * (vectors * width + bias * (1 + gated) * mlp), width)


def _plus(blocks: Encoder, others: int, width: int = 0) -> Encoder:
    return Encoder(blocks.matrices, blocks.others + others, width or blocks.width)


def _patch(keys: Keys, bias: bool = False) -> int:
    """Counts the parameters of the patch embedding, which projects a patch's pixels."""
    frames = keys.size("temporal_patch_size") if "temporal_patch_size" in keys.defaults else 1
    pixels = keys.size("num_channels") * frames * side(keys, "patch_size") ** 2
    return linear(pixels, keys.size("hidden_size"), bias)


def _positions(keys: Keys) -> int:
    """Counts the parameters of the position embeddings, which have a row for each patch."""
    return (side(keys, "image_size") // side(keys, "patch_size")) ** 2 * keys.size("hidden_size")


def _merger(keys: Keys) -> int:
    """Counts the parameters of Qwen's projector, an MLP over a square of patches inside its encoder."""
    merged = keys.size("hidden_size") * keys.size("spatial_merge_size") ** 2
    return linear(merged, merged) + linear(merged, keys.size("out_hidden_size"))


def _clip(keys: Keys) -> Encoder:
    """Counts a CLIP encoder, with its class token's embedding and position, and a layer norm at each end."""
    blocks = _blocks(keys, vectors=9)
    return _plus(blocks, _patch(keys) + _positions(keys) + 6 * blocks.width)


def _siglip(keys: Keys) -> Encoder:
    """Counts a SigLIP encoder, whose pooling head is one more block."""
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
    """Counts a Qwen3 vision encoder. Some blocks have their own merger, to feed a language model layer."""
    blocks = _blocks(keys, vectors=9)
    norm = 2 * blocks.width * keys.size("spatial_merge_size") ** 2
    deep = len(keys.items(int, "deepstack_visual_indexes")) * (norm + _merger(keys))
    ends = _patch(keys, bias=True) + (keys.size("num_position_embeddings") + 2) * blocks.width
    return _plus(blocks, ends + _merger(keys) + deep)


def _glm(keys: Keys) -> Encoder:
    """Counts a GLM encoder, whose MLPs are as wide as its output. `intermediate_size` is the projector's."""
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
    """Counts Gemma 4's conformer. In width², a block's MLPs have 16, attention 5 and the convolution 3."""
    layers, width, out = map(keys.size, ("num_hidden_layers", "hidden_size", "output_proj_dims"))
    if len(channels := keys.items(int, "subsampling_conv_channels")) != 2 or min(channels) < 1:
        raise keys.error("subsampling_conv_channels", "give two sizes.")
    first, second = channels
    vectors = (9 + keys.size("conv_kernel_size")) * width + width // keys.size("num_attention_heads")
    subsampling = 10 * first + (9 * first + 1) * second + first // 4 * second * width
    return Encoder(layers * 24 * width**2, layers * vectors + subsampling + linear(width, out), out)


def _whisper(keys: Keys) -> Encoder:
    blocks = _blocks(keys, vectors=8)
    convolutions = sum(linear(3 * width, blocks.width) for width in (keys.size("num_mel_bins"), blocks.width))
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


# In the names of a tower's sections and modules.
TOWER_WORDS = re.compile(
    r"vision|visual|(?<![a-z])vit(?![a-z])|image|img|video|audio|speech|sound|talker|2wav|vq_|encoder|embd_layer"
    r"|projector|perceiver|resampler|qformer"
)
# In the keys that give a network's sizes, or the model that has them. An image has a `width` too.
_SIZE_WORDS = re.compile(
    r"hidden|(?<![a-z])(dims?|d_model|depth|layers?|blocks|heads|channels|model_(type|name))(?![a-z])"
)
# The original LLaVA names its tower, and gives none of its sizes.
_NAMED_TOWERS = ("mm_vision_tower", "vision_tower", "mm_audio_tower")


def with_towers(model: Transformer, config: Keys, text: Keys) -> Transformer:
    family = str(config.get("model_type"))
    wrapper = replace(config, defaults=read_data("multimodal").get(family, {}))
    towers = [
        Tower(key, is_counted=False) for key in _NAMED_TOWERS if isinstance(config.values.get(key), str)
    ]
    # mlx-lm drops a model's towers, and keeps its type.
    may_be_text = (
        towers
        or config.values.get("quantization")
        or (text.path == config.path and wrapper.defaults.get("MAY_BE_TEXT"))
    )
    for key, (usual, projector) in wrapper.defaults.get("TOWERS", {}).items():
        if wrapper.get(key) is None or (may_be_text and wrapper.lacks(key)):
            continue
        section = wrapper.section(key)
        named = str(section.get("model_type") or family)
        if defaults := read_data("encoders").get(usual if named.startswith(family) else named):
            with (section := replace(section, defaults=defaults)).checked():
                encoder = COUNTS[defaults["COUNT"]](section)
                joint = _projector(projector, wrapper, section, encoder.width, model.width)
            towers.append(Tower(key, encoder.matrices, encoder.others + joint))
        else:
            towers.append(_uncounted(key, section))
    for outer in {keys.path: keys for keys in (config, config.section("thinker_config"), text)}.values():
        for key, value in outer.unread().items():
            is_off = outer.values.get("use_resampler") is False and re.search("perceiver|resampler", key)
            if TOWER_WORDS.search(key) and _has_sizes(value) and not is_off:
                towers.append(_uncounted(key, outer.section(key)))
    return replace(model, towers=tuple(towers))


def _has_sizes(section: object) -> bool:
    return isinstance(section, dict) and any(
        _SIZE_WORDS.search(key) or _has_sizes(value) for key, value in section.items()
    )


def _uncounted(name: str, section: Keys) -> Tower:
    """Counts only the matrices of the tower's blocks, where its section has the usual sizes."""

    def size(*names: str) -> int:
        value = section.get(*names)
        return value if type(value) is int and 0 < value <= MAX_SIZE else 0

    width = size("embed_dim", "d_model", "hidden_size", "width")
    each = 4 * width**2 + 2 * width * size("intermediate_size", "encoder_ffn_dim")
    layers = size("num_hidden_layers", "depth", "encoder_layers", "num_blocks", "num_layers", "layers")
    return Tower(name, layers * each, is_counted=False)


def _projector(kind: str, config: Keys, encoder: Keys, width: int, out: int) -> int:
    """Counts the parameters of the projector from the encoder's `width` to the language model's."""

    def mlp(inputs: int, bias: bool = True) -> int:
        return linear(inputs, out, bias) + linear(out, out, bias)

    match kind:
        case "bare" | "linear" | "gemma3":
            return linear(width, out, kind == "linear") + width * (kind == "gemma3")
        case "llava" | "llava_next" | "mistral3":
            layers = config.get("vision_feature_layer")
            inputs = width * (len(layers) if isinstance(layers, list) else 1)
            size = mlp(inputs, config.flag("multimodal_projector_bias"))
            if kind == "mistral3":
                size += width + (width * config.size("spatial_merge_size")) ** 2
            return size + out * (kind == "llava_next")
        case "voxtral":
            return mlp(encoder.size("intermediate_size"), bias=False)
        case "idefics3":
            return width * config.size("scale_factor") ** 2 * out
        case "internvl":
            if type(ratio := config.get("downsample_ratio")) not in (int, float) or not 0.01 <= ratio <= 1:
                raise config.error("downsample_ratio", "give a number from 0.01 to 1.")
            merged = width * int(1 / ratio) ** 2
            return 2 * merged + mlp(merged)
        case "cohere" | "aya":
            merged = width * config.size("downsample_factor") ** 2
            inner = config.size_or(out, "alignment_intermediate_size")
            return 2 * merged * (kind == "aya") + linear(merged, inner) + linear(inner // 2, out)
        case "kimi":
            merged = width * side(encoder, "merge_kernel_size") ** 2
            return 2 * width + linear(merged, merged) + linear(merged, out)
    return 0  # The encoder's count includes it.

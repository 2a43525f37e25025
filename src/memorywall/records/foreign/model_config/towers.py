"""The vision and audio towers of a multimodal model: each an encoder and its projector."""

import re
from dataclasses import replace

from memorywall.records.foreign.model_config.data import read_data
from memorywall.records.foreign.model_config.encoders import COUNTS, linear, side
from memorywall.records.foreign.model_config.keys import MAX_SIZE, Keys
from memorywall.workloads.models.features import Tower
from memorywall.workloads.models.transformer import Transformer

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
    for outer in {it.path: it for it in (config, config.section("thinker_config"), text)}.values():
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
    """With only its blocks' matrices, where its section has the usual sizes."""

    def size(*names: str) -> int:
        value = section.get(*names)
        return value if type(value) is int and 0 < value <= MAX_SIZE else 0

    width = size("embed_dim", "d_model", "hidden_size", "width")
    each = 4 * width**2 + 2 * width * size("intermediate_size", "encoder_ffn_dim")
    layers = size("num_hidden_layers", "depth", "encoder_layers", "num_blocks", "num_layers", "layers")
    return Tower(name, layers * each, is_counted=False)


def _projector(kind: str, config: Keys, encoder: Keys, width: int, out: int) -> int:
    """The parameters that take the encoder's `width` to the language model's."""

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

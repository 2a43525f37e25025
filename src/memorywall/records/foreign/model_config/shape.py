"""A model's features, from the keys of its file. `model_types.yaml` has what each type leaves unsaid."""

from dataclasses import replace

from memorywall.records.foreign.model_config.blocks import EXPERT_COUNTS, blocks_of, head_sizes
from memorywall.records.foreign.model_config.keys import Keys
from memorywall.workloads.models.features import HeadAttention
from memorywall.workloads.models.transformer import Transformer

MAX_LAYERS = 512
MAX_HEADS = 2**12
_MAIN_SIZES = ("num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size")


def shape_of(name: str, config: Keys) -> Transformer:
    family = config.defaults["TYPE"]
    if family == "gpt2":
        return _gpt2(name, config)
    if "EXPERTS" not in config.defaults and config.get(*EXPERT_COUNTS) not in (None, 0, 1):
        key = next(it for it in EXPERT_COUNTS if config.get(it))
        raise config.error(key, f"a {family} with experts is not modelled.")
    layers = config.size("num_hidden_layers", limit=MAX_LAYERS)
    heads = config.size("num_attention_heads", limit=MAX_HEADS)
    kv_heads, head_width = head_sizes(config)
    blocks = blocks_of(config, layers)
    bias = any(isinstance(it.mixer, HeadAttention) and it.mixer.qkv_bias for it in blocks)
    input_width = config.count("hidden_size_per_layer_input")
    model = Transformer(
        *(name, family, layers, heads, kv_heads, head_width),
        width=config.size("hidden_size"),
        mlp_width=next((it.mlp.width for it in blocks if it.mlp), 0),
        vocabulary=config.size("vocab_size"),
        max_context=_longest_context(config),
        tied_embedding=config.flag("tie_word_embeddings"),
        attention_bias=bias,
        mlp_bias=config.flag("mlp_bias"),
        head_bias=config.flag("lm_head_bias"),
        final_norm_bias=config.defaults.get("NORM_BIAS", False),
        block_inputs=(config.size("vocab_size_per_layer_input"), input_width) if input_width else None,
        remarks=_remarks(config),
    )
    return model if model.blocks == blocks else replace(model, described=blocks)


def _longest_context(config: Keys) -> int:
    """YaRN stretches a model's positions, and some files give only the length from before that."""
    stated, scaling = (
        config.size("max_position_embeddings"),
        config.section("rope_scaling", "rope_parameters"),
    )
    if scaling.get("rope_type", "type") != "yarn" or type(factor := scaling.get("factor")) not in (
        int,
        float,
    ):
        return stated
    original = scaling.size_or(stated, "original_max_position_embeddings")
    return max(stated, int(original * factor)) if 1 <= factor <= 1024 else stated


def _remarks(config: Keys) -> tuple[str, ...]:
    missing = ", ".join(f"{it} {config.get(it)}" for it in _MAIN_SIZES if config.lacks(it))
    remarks = {
        f"These sizes are Hugging Face's defaults, since the file has none: {missing}.": missing,
        "Its layers that predict further tokens are not counted, or run.": any(
            map(config.values.get, ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"))
        ),
    }
    return tuple(remark for remark, applies in remarks.items() if applies)


def _gpt2(name: str, config: Keys) -> Transformer:
    """Hugging Face's GPT-2 takes Llama's names too, and prefers them."""
    width, heads = (
        config.size("hidden_size", "n_embd"),
        config.size("num_attention_heads", "n_head", limit=MAX_HEADS),
    )
    if width % heads:
        raise config.error("n_head", f"{heads} heads do not divide the width of {width}. Change one of them.")
    return Transformer(
        name,
        "gpt2",
        layers=config.size("num_hidden_layers", "n_layer", limit=MAX_LAYERS),
        heads=heads,
        kv_heads=heads,
        head_width=width // heads,
        width=width,
        mlp_width=config.size_or(4 * width, "n_inner"),
        vocabulary=config.size("vocab_size"),
        max_context=config.size("max_position_embeddings", "n_positions"),
        tied_embedding=config.flag("tie_word_embeddings"),
        attention_bias=True,
        mlp_bias=True,
    )

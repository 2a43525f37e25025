"""Finds the language model in a file, and its type. Refuses the architectures that are not modelled."""

import re
from dataclasses import replace

from memorywall.records.foreign.model_config.keys import Keys, is_typo, read_data

_TYPE_OF_CLASS = {
    "GPT2LMHeadModel": "gpt2",
    "GPT2Model": "gpt2",
    "LlamaForCausalLM": "llama",
    "LLaMAForCausalLM": "llama",
    "LlamaModel": "llama",
}
_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
# A key that is set shows a feature, whatever the type.
_NOT_MODELLED = {
    "add_cross_attention": "cross-attention",
    "cross_attention_layers": "cross-attention",
    "is_encoder_decoder": "an encoder",
    "index_topk": "sparse attention",
    "sparse_attention_config": "sparse attention",
    "blocksparse_block_size": "sparse attention",
    "dual_chunk_attention_config": "dual chunk attention",
    "block_configs": "a list of irregular blocks",
    "hybrid_override_pattern": "a Mamba layer",
    "altup_num_inputs": "AltUp",
}
# Parts of a type's name that show what it is.
_OTHER_ARCHITECTURES = {
    r"[mjzb]amba|falcon_h1|nemotron_h": "It has Mamba (state-space) layers, and those are not attention.",
    r"rwkv|xlstm|recurrent": "It is a recurrent network, not a transformer.",
    r"lfm\d": "Most of its layers are convolutions.",
    r"bert|electra|^clip|^siglip|^vit": "It is an encoder, and generates no tokens.",
    r"t5|bart|whisper|marian|pegasus": "It is an encoder-decoder model.",
    r"gemma3n": "It has AltUp.",
}


def text_part(config: Keys) -> Keys:
    """Returns the language model's section with its type's defaults, without any vision or audio tower."""
    outer = config.section("thinker_config") if config.get("thinker_config") else config
    text = outer if outer.get(*_TEXT_SECTIONS) is None else outer.section(*_TEXT_SECTIONS)
    for key, feature in _NOT_MODELLED.items():
        if text.values.get(key):
            named = text.get("model_type") or config.get("model_type")
            raise text.error(key, f"this {named!s:.60} has {feature}, which is not modelled.")
    # PaliGemma sets this key for its prompt alone, and generates as the others do.
    is_causal = text.values.get("use_bidirectional_attention") not in (True, "all")
    if not is_causal and config.get("model_type") != "paligemma":
        raise text.error("use_bidirectional_attention", "attention that is not causal is not modelled.")
    if text.values.get("use_mla") is False:
        raise text.error("use_mla", "a DeepSeek without latent attention is not modelled.")
    wrapper = read_data("multimodal").get(str(config.get("model_type")), {})
    if wrapper and text is config and config.get("model_type") not in read_data("model_types"):
        raise config.error("text_config", "the key is missing. Add it, with the language model's sizes.")
    if text is config or text.get("model_type"):
        name = _type_of(text)
    else:
        name = wrapper.get("TEXT") or _type_of(config)
    text = replace(text, defaults=read_data("model_types")[name] | {"TYPE": name})
    return text if text.path == config.path else _with_tying(text, replace(config, defaults=wrapper))


def _with_tying(text: Keys, config: Keys) -> Keys:
    """Resolves `tie_word_embeddings`, by the text section in Transformers 4 and the outer section in 5."""
    key = "tie_word_embeddings"
    if str(config.get("transformers_version")).startswith("4."):
        is_tied = (config if text.lacks(key) and not config.lacks(key) else text).flag(key)
    else:
        is_tied = config.flag(key) or (
            text.flag(key) and config.defaults.get("TEXT_MAY_TIE", not config.defaults)
        )
    return replace(text, values={**text.values, key: is_tied})


def _type_of(config: Keys) -> str:
    key, named = "model_type", config.get("model_type")
    if named is None and isinstance(classes := config.get("architectures"), list) and classes:
        key, named = "architectures", _TYPE_OF_CLASS.get(str(classes[0]), classes[0])
    if named is None:
        raise config.error(
            key,
            'the key is missing. Add it, as "llama" or "qwen3". '
            "In place of Meta's or Mistral's params.json, give the model's Hugging Face config.json.",
        )
    if (name := str(named).removesuffix("_text")) not in read_data("model_types"):
        raise config.error(key, f"the architecture {named!r:.60} is not modelled. {_advice(name[:60])}")
    return name


def _advice(name: str) -> str:
    """Returns advice on an unknown model type.

    Only a typo gets a suggestion, since a similar name may be quite another model.
    """
    for pattern, reason in _OTHER_ARCHITECTURES.items():
        if re.search(pattern, name.lower()):
            return reason
    for known in read_data("model_types"):
        is_relative = known.startswith(name) or re.findall(r"\d", name) != re.findall(r"\d", known)
        if is_typo(name, known) and name[:1].lower() == known[0] and not is_relative:
            return f"Did you mean {known}?"
    return "The manual's page on language models lists the families that are."

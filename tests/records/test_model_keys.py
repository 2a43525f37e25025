"""A key under another name is read or refused, and a file that only omits keys still loads."""

import json

import pytest

from memorywall import InputError, Step, load_model
from memorywall.records.foreign.model_config.keys import read_data

LLAMA, MIXTRAL = {"model_type": "llama"}, {"model_type": "mixtral"}


def model_in(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return load_model(folder)


@pytest.mark.parametrize(
    ("kind", "meant", "value", "keys"),
    [
        (
            "llama",
            "num_hidden_layers",
            3,
            "num_layers n_layer layers numHiddenLayers num_hiden_layers n_blocks",
        ),
        ("llama", "num_hidden_layers", "3", "NUM_LAYERS num-hidden-layers decoder_layers"),
        ("llama", "hidden_size", 1024, "dim d_model n_embd embed_dim hiddensize hidden_dim"),
        ("llama", "num_attention_heads", 8, "n_heads num_heads n_head attention_heads num_attn_heads"),
        (
            "llama",
            "num_key_value_heads",
            8,
            "num_kv_heads n_kv_heads n_head_kv n_local_heads num_query_groups",
        ),
        ("llama", "head_dim", 64, "head_size kv_channels d_head"),
        ("llama", "intermediate_size", 999, "ffn_dim d_ff mlp_dim ffn_hidden_size intermediate_dim"),
        ("llama", "vocab_size", 999, "n_vocab vocabulary_size padded_vocab_size"),
        ("llama", "vocab_size", 999, "num_tokens n_tokens"),
        ("llama", "max_position_embeddings", 999, "max_seq_len n_ctx context_length max_position_embedding"),
        ("llama", "tie_word_embeddings", True, "tie_embeddings tied_embeddings weight_tying"),
        ("gemma", "tie_word_embeddings", False, "tie_embeddings"),
        ("gpt2", "n_inner", 999, "intermediate_size"),
        ("mistral", "sliding_window", 128, "window_size sliding_window_size attention_window"),
        ("llama", "num_local_experts", 4, "n_experts moe_num_experts expert_count"),
        ("mixtral", "num_experts_per_tok", 4, "experts_per_token moe_top_k num_activated_experts"),
        ("qwen3_moe", "moe_intermediate_size", 64, "expert_intermediate_size moe_inter_dim"),
        ("deepseek_v3", "first_k_dense_replace", 1, "n_dense_layers"),
        ("deepseek_v3", "kv_lora_rank", 64, "kv_rank"),
        ("llama", "dtype", "bfloat16", "precision torch_type"),
        ("llama", "quantization_config", {"bits": 4}, "quantisation_config quant_config quantize_config"),
        ("llama", "quantization_config", True, "load_in_4bit"),
        ("llama", "text_config", {"x": 1}, "language_model_config text_cfg"),
    ],
)
def test_a_key_under_another_name_is_refused_with_both_names(tmp_path, kind, meant, value, keys):
    for key in keys.split():
        with pytest.raises(InputError, match=f"key {key}: .* stand for {meant},"):
            model_in(tmp_path, {"model_type": kind, key: value})


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"model_type": "llava", "text_config": LLAMA | {"n_layers": 3}}, "text_config.n_layers"),
        ({"model_type": "llava", "text_config": LLAMA, "num_hidden_layers": 3}, "num_hidden_layers"),
        ({"model_type": "llava", "vision_config": {"width": 64}}, "vision_config.width"),
        (MIXTRAL | {"moe": {"num_experts": 4}}, "moe"),
        (MIXTRAL | {"ffn_config": {"moe_top_k": 4}}, "ffn_config.moe_top_k"),
        (LLAMA | {"hidden_size": 1024, "hidden_dim": 3000}, "hidden_dim"),
        (LLAMA | {"hidden_size": 1000, "n_heads": 10}, "n_heads"),
        (LLAMA | {"quantization_config": {"quant_method": "awq", "bits": 4, "groupsize": 32}}, "groupsize"),
        (LLAMA | {"quantization_config": {"quant_method": "fp8", "skip_modules": ["mlp"]}}, "skip_modules"),
    ],
)
def test_a_misnamed_or_misplaced_key_is_found_in_any_section(tmp_path, config, key):
    with pytest.raises(InputError, match=f"{key}: it is not read"):
        Step(model_in(tmp_path, config), "auto", "decode", 1, 1)


@pytest.mark.parametrize(
    ("config", "extra"),
    [
        (LLAMA | {"num_hidden_layers": 3}, {"num_layers": 3}),
        (LLAMA, {"num_layers": 32, "kv_channels": 128, "n_kv_heads": None, "use_moe": False}),
        (
            LLAMA,
            {"max_length": 20, "top_k": 50, "original_max_position_embeddings": 99, "mm_hidden_size": 99},
        ),
        ({"model_type": "qwen2"}, {"sliding_window": 99, "max_window_layers": 3}),
        ({"model_type": "paligemma", "text_config": {"hidden_size": 512}}, {"hidden_size": 2048}),
    ],
)
def test_keys_that_agree_or_mean_something_else_change_nothing(tmp_path, config, extra):
    assert model_in(tmp_path, config | extra) == model_in(tmp_path, config)


def test_other_spellings_of_a_precision_are_read(tmp_path):
    model = model_in(tmp_path, LLAMA | {"torch_dtype": "torch.bfloat16", "kv_cache_dtype": "fp8_e4m3"})
    assert (model.dtype, model.kv_dtype) == ("bf16", "fp8")


def test_the_main_sizes_that_are_assumed_are_named(tmp_path):
    (remark,) = model_in(tmp_path, LLAMA | {"hidden_size": 1024, "num_attention_heads": 8}).remarks
    assert remark.endswith("num_hidden_layers 32, vocab_size 32000.")


@pytest.mark.parametrize("kind", read_data("model_types"))
def test_no_key_of_hugging_faces_is_taken_for_one_that_is_omitted(tmp_path, kind):
    known = pytest.importorskip("transformers").CONFIG_MAPPING
    if kind not in known:
        pytest.skip("its code comes with its weights")
    config = json.loads(known[kind]().get_text_config().to_json_string(use_diff=False))
    config |= {"num_hidden_layers": 4} | {key: it[:4] for key, it in config.items() if "types" in key and it}
    for omitted in config.keys() & read_data("model_types")[kind].keys():
        try:
            model_in(tmp_path, {key: value for key, value in config.items() if key != omitted})
        except InputError as error:
            assert "may stand for" not in str(error)


def test_an_embedding_size_beside_the_hidden_size_may_be_the_vocabulary(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "llama", "hidden_size": 4096, "embedding_size": 999}'
    )
    with pytest.raises(InputError, match=r"key embedding_size: .* stand for vocab_size,"):
        load_model(tmp_path)

"""Today's models: against Hugging Face's own, against published counts, and against hand calculations."""

import json
from dataclasses import replace

import pytest

from memorywall import InputError, Step, load_model, predict
from memorywall.records.foreign.model_config import model_names
from memorywall.workloads.models.step import (
    active_parameter_count,
    footprint,
    largest_batch,
    parameter_count,
    serving_footprint,
)

SMALL = {"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 6, "vocab_size": 300}
SMALL |= {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
ROUTED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
LINEAR = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
}
LATENT = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 24,
    "qk_rope_head_dim": 8,
    "head_dim": 8,
    "n_routed_experts": 8,
}
LATENT |= {"num_experts_per_tok": 2, "moe_intermediate_size": 48, "n_group": 2, "topk_group": 1}
GEMMA_4 = {"sliding_window": 8, "global_head_dim": 64, "vocab_size_per_layer_input": 300}
SLIDING = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 4}
VARIED = [
    ("llama", {"attention_bias": True, "mlp_bias": True}),
    (
        "llama4_text",
        {"interleave_moe_layer_step": 2, "intermediate_size_mlp": 200, "attention_chunk_size": 8},
    ),
    ("mistral", {"sliding_window": 8}),
    ("mixtral", {}),
    ("phi3", {"sliding_window": 8}),
    ("phimoe", {"lm_head_bias": True}),
    ("olmoe", {"num_experts": 8, "num_experts_per_tok": 2, "head_dim": 16}),
    ("qwen2", SLIDING),
    ("qwen2_moe", EXPERTS | SLIDING | {"mlp_only_layers": [1], "shared_expert_intermediate_size": 64}),
    ("qwen3", {"tie_word_embeddings": True}),
    ("qwen3_moe", EXPERTS | {"decoder_sparse_step": 2}),
    ("qwen3_next", EXPERTS | LINEAR),
    ("qwen3_5_text", LINEAR),
    ("qwen3_5_moe_text", EXPERTS | LINEAR),
    ("gemma", {}),
    ("gemma2", {"sliding_window": 8}),
    ("gemma3_text", {"sliding_window": 8, "sliding_window_pattern": 3}),
    (
        "gemma4_text",
        GEMMA_4 | {"num_hidden_layers": 12, "num_kv_shared_layers": 4, "use_double_wide_mlp": True},
    ),
    (
        "gemma4_text",
        GEMMA_4
        | EXPERTS
        | {"enable_moe_block": True, "top_k_experts": 2, "hidden_size_per_layer_input": 0}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
    ("deepseek_v2", LATENT | {"q_lora_rank": None, "first_k_dense_replace": 1}),
    ("deepseek_v3", LATENT | {"q_lora_rank": 40}),
    ("gpt_oss", {"num_local_experts": 8, "sliding_window": 8}),
    ("smollm3", SLIDING),
    ("glm", {}),
    ("glm4", {"attention_bias": False}),
    ("glm4_moe", ROUTED | {"use_qk_norm": True, "attention_bias": True, "first_k_dense_replace": 2}),
    ("solar_open", ROUTED),
    ("sarvam_moe", ROUTED),
    ("dots1", ROUTED | {"n_shared_experts": 2, "sliding_window": 8, "max_window_layers": 4}),
    ("minimax_m2", {"num_local_experts": 8, "num_experts_per_tok": 2}),
    ("olmo2", {}),
    ("olmo3", {"sliding_window": 8}),
    ("flex_olmo", {}),
    ("granite", {"attention_bias": True, "mlp_bias": True}),
    ("granite_swa", {"sliding_window": 8}),
    ("granitemoe", {}),
    ("granitemoeshared", {"shared_intermediate_size": 64}),
    ("granitemoe_swa", {"sliding_window": 8}),
    ("granitemoehybrid", {"layer_types": ["attention"] * 6, "num_local_experts": 0, "mamba_n_heads": 2}),
    ("cohere", {"use_qk_norm": True}),
    ("cohere2", {"sliding_window": 8, "sliding_window_pattern": 3, "head_dim": 16}),
    ("seed_oss", {"attention_out_bias": True}),
    ("cwm", {"sliding_window": 8}),
    ("helium", {"head_dim": 16}),
    ("stablelm", {"use_qkv_bias": True, "qk_layernorm": True, "head_dim": 16}),
    ("mellum", EXPERTS | {"mlp_layer_types": ["dense", "sparse"] * 3}),
    ("afmoe", EXPERTS | {"sliding_window": 8, "global_attn_every_n_layers": 3, "num_dense_layers": 2}),
    ("ernie4_5", {"use_bias": True}),
    (
        "ernie4_5_moe",
        {"moe_num_experts": 8, "moe_k": 2, "moe_intermediate_size": 48, "moe_layer_end_index": 4},
    ),
    ("exaone4", {"sliding_window": 8}),
    ("exaone_moe", EXPERTS | {"sliding_window": 8}),
    ("hunyuan_v1_dense", {}),
    ("hy_v3", EXPERTS),
    ("vaultgemma", {"sliding_window": 8}),
    ("gemma4_unified_text", {"sliding_window": 8, "global_head_dim": 64}),
    ("arcee", {}),
    ("apertus", {}),
    ("nemotron", {}),
    ("jais2", {}),
    ("starcoder2", {"sliding_window": 8}),
    ("phi", {}),
    ("gpt_neox", {"num_key_value_heads": 6, "head_dim": 16}),
]
# Hugging Face cannot build the first kinds from their defaults. The second have no feature of their own.
WITHOUT_DEFAULTS = {"deepseek_v2", "dots1", "granitemoehybrid", "hunyuan_v1_dense", "nemotron"}
ONLY_DEFAULTS = {"ministral3", "olmo", "exaone", "internlm3", "iquestcoder"}
ONLY_DEFAULTS |= {"glm4_moe_lite", "minicpm3", "youtu", "sarvam_mla"}
LLAMA = {"model_type": "llama", "num_hidden_layers": 2}
MATRICES, THE_REST = 2 * (4 * 4096 * 4096 + 3 * 4096 * 11008), 2 * 32000 * 4096 + 5 * 4096


def model_in(folder, config, beside=None):
    (folder / "config.json").write_text(json.dumps(config))
    if beside:
        (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": beside}))
    return load_model(folder)


def hugging_faces(folder):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.AutoConfig.from_pretrained(folder)
    return torch, lambda: transformers.AutoModelForCausalLM.from_config(config), config


@pytest.mark.parametrize("kind", sorted({kind for kind, _ in VARIED} - WITHOUT_DEFAULTS | ONLY_DEFAULTS))
def test_a_file_with_only_a_type_has_hugging_faces_defaults(tmp_path, kind):
    model = model_in(tmp_path, {"model_type": kind})
    torch, build, config = hugging_faces(tmp_path)
    with torch.device("meta"):
        assert parameter_count(model) == pytest.approx(build().num_parameters(), rel=5e-5)
    assert model.max_context == config.max_position_embeddings
    config.save_pretrained(tmp_path)
    assert load_model(tmp_path).blocks == model.blocks


@pytest.mark.parametrize(("kind", "keys"), VARIED)
def test_parameters_and_cache_are_those_of_hugging_faces_model(tmp_path, kind, keys):
    model = model_in(tmp_path, {"model_type": kind} | SMALL | keys)
    torch, build, config = hugging_faces(tmp_path)
    theirs = build()
    assert parameter_count(model) == pytest.approx(theirs.num_parameters(), rel=1e-4)
    config.save_pretrained(tmp_path)
    assert load_model(tmp_path).blocks == model.blocks
    if kind.startswith("deepseek"):  # Hugging Face may keep its cache expanded, and serving engines do not
        assert footprint(Step(model, "fp32", "decode", 2, 20)).kv_cache == 6 * 2 * 20 * (24 + 8) * 4
        return
    with torch.no_grad():
        cache = theirs(torch.randint(1, 300, (2, 20)), use_cache=True).past_key_values
    held = 0
    for layer in cache.layers:
        if getattr(layer, "keys", None) is not None:
            # Between steps it keeps all of a window but the place of the next token.
            positions = layer.keys.shape[2]
            held += 2 * layer.keys.nbytes // positions * (positions + layer.is_sliding)
        elif hasattr(layer, "recurrent_states"):
            state, inputs = (
                it[0] if isinstance(it, dict) else it for it in (layer.recurrent_states, layer.conv_states)
            )
            held += state.nbytes + inputs[..., 1:].nbytes
    assert footprint(Step(model, "fp32", "decode", 2, 20)).kv_cache == held


@pytest.mark.parametrize(
    ("name", "billions", "active"),
    [
        ("mixtral-8x7b", 46.7, 12.9),
        ("qwen3-30b-a3b", 30.5, 3.35),
        ("deepseek-v3", 671, 37.5),
        ("olmoe-1b-7b", 6.92, 1.28),
    ]
    + [
        (name, it, it)
        for name, it in {"llama-3.1-70b": 70.6, "phi-4": 14.7, "gemma-3-27b": 27, "qwen3-8b": 8.19}.items()
    ],
)
def test_built_in_models_have_their_published_sizes(name, billions, active):
    counts = parameter_count(load_model(name)), active_parameter_count(load_model(name))
    assert counts == pytest.approx((billions * 1e9, active * 1e9), rel=0.005)


@pytest.mark.parametrize(("kind", "keys"), VARIED)
def test_every_kind_is_predicted_and_its_quick_footprint_is_its_programs(tmp_path, kind, keys):
    model = model_in(tmp_path, {"model_type": kind} | SMALL | keys)
    steps = [Step(model, "bf16", phase, 3, 20, gpus=2) for phase in ("prefill", "decode")]
    assert serving_footprint(steps[0]) == max(map(footprint, steps))
    prefill, decode = (predict(step, "a100-sxm-80gb").traffic.l2_sectors for step in steps)
    assert prefill > decode > 0


def test_a_folder_comes_before_a_built_in_name(tmp_path):
    (tmp_path / "qwen3-8b").mkdir()
    model_in(tmp_path / "qwen3-8b", LLAMA)
    assert load_model("qwen3-8b", tmp_path).layers == 2
    assert all(load_model(name.upper()).name == name for name in model_names())


def test_yarn_stretches_the_context(tmp_path):
    text = {"model_type": "qwen3", "rope_scaling": {"type": "yarn", "factor": 4.0}}
    assert model_in(tmp_path, {"model_type": "internvl_chat", "llm_config": text}).max_context == 4 * 32768


def test_the_original_glm_4_has_the_size_of_its_port(tmp_path):
    sizes = {"num_layers": 40, "hidden_size": 4096, "ffn_hidden_size": 13696, "num_attention_heads": 32}
    sizes |= {"kv_channels": 128, "multi_query_attention": True, "multi_query_group_num": 2}
    sizes |= {"padded_vocab_size": 151552, "seq_length": 8192, "add_qkv_bias": True}
    original = model_in(tmp_path, {"model_type": "chatglm"} | sizes)
    assert parameter_count(original) == parameter_count(model_in(tmp_path, {"model_type": "glm"}))


def test_no_other_architecture_of_hugging_faces_is_taken_for_a_typo(tmp_path):
    for kind in pytest.importorskip("transformers").CONFIG_MAPPING.keys():  # noqa: SIM118 (it is lazy)
        try:
            assert kind.removesuffix("_text") == model_in(tmp_path, {"model_type": kind}).family
        except InputError as error:
            assert "Did you mean" not in str(error)


FLOATS = {
    "weights": {"num_bits": 8, "type": "float"},
    "input_activations": {"num_bits": 8},
    "targets": ["Linear"],
}


@pytest.mark.parametrize(
    ("quantisation", "bytes_each", "kv_bytes"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 0.5 + 2 / 128, 2),
        ({"quant_method": "gptq", "bits": 8, "group_size": 32}, 1 + 2 / 32, 2),
        ({"quant_method": "fp8", "modules_to_not_convert": ["lm_head", "mlp.gate"]}, 1, 2),
        ({"quant_method": "mxfp4"}, 0.5 + 1 / 32, 2),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 0.5 + 4 / 64, 2),
        ({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, 0.5 + 1 / 64, 2),
        ({"config_groups": {"group_0": FLOATS}, "kv_cache_scheme": {"num_bits": 8}}, 1, 1),
        ({"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}, 0.5 + 1 / 16, 1),
    ],
)
def test_precisions_come_from_the_file_unless_one_is_given(tmp_path, quantisation, bytes_each, kv_bytes):
    if "quant_algo" in quantisation:
        model = model_in(tmp_path, LLAMA, beside=quantisation)
    else:
        model = model_in(tmp_path, LLAMA | {"quantization_config": quantisation})
    stored, wide = (footprint(Step(model, dtype, "decode", 1, 100)) for dtype in ("auto", "fp16"))
    assert stored[:2] == (MATRICES * bytes_each + 2 * THE_REST, 2 * 2 * 100 * 4096 * kv_bytes)
    assert wide[:2] == (2 * (MATRICES + THE_REST), 2 * 2 * 100 * 4096 * 2)


@pytest.mark.parametrize(
    "pattern", ["self_attn", "model.layers.*.self_attn", "re:.*self_attn.*", "*attn.[qkvo]_proj"]
)
def test_modules_that_are_left_out_keep_their_precision(tmp_path, pattern):
    model = model_in(tmp_path, LLAMA | {"quantization_config": {"quant_method": "fp8", "ignore": [pattern]}})
    weights = footprint(Step(model, "auto", "decode", 1, 1)).weights
    assert weights == MATRICES + 2 * 4 * 4096 * 4096 + 2 * THE_REST


def test_a_card_without_fp8_widens_the_weights():
    step = Step(load_model("qwen3-0.6b"), "fp8", "decode", 1, 64)
    arithmetic = {card: {it.call.kernel.dtype for it in predict(step, card).costs} for card in ("l4", "t4")}
    assert arithmetic == {"l4": {"bf16", "fp8"}, "t4": {"fp16"}}
    assert footprint(step.within(["fp16"])).weights == footprint(step).weights


def test_gpus_share_out_heads_and_copy_what_cannot_be_shared():
    def cache(name, gpus):
        return gpus * footprint(Step(load_model(name), "bf16", "decode", 1, 100, gpus=gpus)).kv_cache

    assert cache("qwen3-30b-a3b", 1) == cache("qwen3-30b-a3b", 4) == cache("qwen3-30b-a3b", 8) / 2
    assert cache("deepseek-v3", 8) == 8 * 61 * 100 * 576 * 2
    calls = Step(load_model("qwen3-8b"), "bf16", "decode", 5, 100, gpus=4).program().calls
    sums = [it.kernel for it in calls if it.kernel.op == "all_reduce"]
    assert len(sums) == 2 * 36 + 1 and {(it.m, it.n, it.gpus) for it in sums} == {(5, 4096, 4)}


def test_the_largest_batch_is_the_last_that_fits():
    model, room = load_model("gemma-3-1b"), 3e9
    sizes = [serving_footprint(Step(model, "bf16", "decode", batch, 2000)).total for batch in range(1, 60)]
    assert (
        1
        < largest_batch(Step(model, "bf16", "decode", 1, 2000), int(room))
        == sum(it <= room for it in sizes)
        < 59
    )


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"model_type": "deepseek_v3", "index_topk": 2048}, "sparse attention, which is not modelled"),
        ({"layer_types": ["full_attention", "mamba"]}, "'mamba' is not modelled"),
        ({"model_type": "mamba2"}, "'mamba2' is not modelled. It has Mamba"),
        ({"model_type": "granitemoehybrid"}, "'mamba' is not modelled"),
        ({"model_type": "rwkv7"}, "a recurrent network"),
        ({"model_type": "llamma"}, "Did you mean llama"),
        ({"torch_dtype": "float8_e4m3fn"}, "which matrices are quantised"),
        ({"layer_types": ["full_attention"]}, "it lists 1 layers"),
        ({"num_local_experts": 8}, "a llama with experts"),
        (
            {"text_config": {"model_type": "mllama_text_model", "cross_attention_layers": [3]}},
            "cross-attention",
        ),
        (
            {"quantization_config": {"config_groups": {"a": FLOATS | {"targets": ["Conv"]}}}},
            "name none of the",
        ),
        ({"text_config": []}, "holds no keys"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "more than the 8 experts"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "quantization_config.quant_method: .*'aqlm'"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:("]}}, "no regular expression"),
        ({"quantization_config": {"sparsity_config": {"format": "sparse-24"}}}, "sparse weights"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(tmp_path, keys, said):
    with pytest.raises(InputError, match=said):
        Step(model_in(tmp_path, LLAMA | keys), "auto", "decode", 1, 1)


def test_a_flag_stands_in_for_a_quantisation_that_is_not_known(tmp_path):
    model = model_in(tmp_path, LLAMA | {"quantization_config": {"quant_method": "hqq"}})
    assert (
        footprint(Step(model, "auto", "decode", 1, 1, 8)).weights == MATRICES * (1 + 2 / 128) + 2 * THE_REST
    )


@pytest.mark.parametrize(
    "exception",
    [
        {"dynamic": {r"-:.*attn.*": {}}},
        {
            "extra_config": {
                f"model.layers.{i}.self_attn.{it}_proj": {"bits": 16} for i in (0, 1) for it in "qkvo"
            }
        },
        {f"model.layers.{i}.self_attn.{it}_proj": False for i in (0, 1) for it in "qkvo"},
        {"modules_to_not_convert": None, "ignored_layers": ["self_attn"]},
    ],
)
def test_an_older_file_beside_the_config_is_read_with_its_exceptions(tmp_path, exception):
    (tmp_path / "quantize_config.json").write_text(json.dumps({"bits": 8, "group_size": 64} | exception))
    attention = 2 * 4 * 4096 * 4096
    weights = footprint(Step(model_in(tmp_path, LLAMA), "auto", "decode", 1, 1)).weights
    assert weights == (MATRICES - attention) * (1 + 2 / 64) + 2 * (attention + THE_REST)


def test_a_model_in_hugging_faces_cache_has_its_name(tmp_path):
    (folder := tmp_path / "models--Owner--Small/snapshots/abc").mkdir(parents=True)
    (tmp_path / "blob").write_text(json.dumps(LLAMA))
    (folder / "config.json").symlink_to(tmp_path / "blob")
    assert load_model(folder).name == "Small"


def test_a_change_of_size_is_heeded_or_refused():
    assert len(replace(load_model("llama-3.1-8b"), layers=4).blocks) == 4
    with pytest.raises(InputError, match="sizes of their own"):
        replace(load_model("qwen3-8b"), layers=4)

"""Which matrices MLX and bitsandbytes quantise, against hand calculations."""

import json

import pytest

from memorywall import Step, load_model, predict
from memorywall._base.errors import InputNote
from memorywall.answers.llm import decoding
from memorywall.workloads.models.step import footprint, parameter_count

WIDTH, INNER, VOCABULARY = 256, 512, 1024
LLAMA = {"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": INNER, "vocab_size": VOCABULARY}
LLAMA |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
SPARSE = LLAMA | {"model_type": "qwen3_moe", "num_experts": 8, "moe_intermediate_size": 128}
TABLE, VALUES, MLP, EXPERTS = VOCABULARY * WIDTH, 128 * WIDTH, INNER * WIDTH, 8 * 128 * WIDTH
ATTENTION = 2 * WIDTH**2 + 2 * VALUES
MLX, BITSANDBYTES = {"bits": 4, "group_size": 64}, {"quant_method": "bitsandbytes", "load_in_4bit": True}
SIX_BITS = {"bits": 6, "group_size": 64}


def model_in(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return load_model(folder)


def weight_bits(folder, config):
    step = Step(model_in(folder, config), "auto", "decode", 1, 8)
    assert predict(step, "l4").seconds > 0
    return 8 * footprint(step).weights


@pytest.mark.parametrize("sections", [["quantization"], ["quantization", "quantization_config"]])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("keys", "bits"),
    [
        (MLX, 4 + 32 / 64),
        ({"bits": 3, "group_size": 32, "mode": "affine"}, 3 + 32 / 32),
        ({"bits": 4, "group_size": 32, "mode": "mxfp4"}, 4 + 8 / 32),
        ({"bits": 4, "group_size": 16, "mode": "nvfp4"}, 4 + 8 / 16),
        ({"bits": 8, "group_size": 32, "mode": "mxfp8"}, 8 + 8 / 32),
    ],
)
def test_mlx_quantises_everything_but_the_norms(tmp_path, sections, tied, keys, bits):
    matrices = 2 * (ATTENTION + 3 * MLP) + (2 - tied) * TABLE
    config = LLAMA | dict.fromkeys(sections, keys) | {"tie_word_embeddings": tied}
    assert weight_bits(tmp_path, config) == bits * matrices + 16 * 5 * WIDTH


@pytest.mark.parametrize(
    ("config", "module", "weights"),
    [
        (LLAMA, "lm_head", TABLE),
        (LLAMA, "model.embed_tokens", TABLE),
        (LLAMA, "model.layers.1.self_attn.q_proj", WIDTH**2),
        (LLAMA, "model.layers.1.self_attn.v_proj", VALUES),
        (LLAMA, "model.layers.0.mlp.gate_proj", MLP),
        (LLAMA, "language_model.model.layers.0.mlp.down_proj", MLP),
        *((SPARSE, f"model.layers.0.mlp.switch_mlp.{it}_proj", EXPERTS) for it in ("gate", "up", "down")),
    ],
)
def test_an_exception_of_mlx_changes_only_its_module(tmp_path, config, module, weights):
    usual, finer, wide = (
        weight_bits(tmp_path, config | {"quantization": MLX | {module: it}}) for it in (True, SIX_BITS, False)
    )
    assert (finer - usual, wide - usual) == (2 * weights, (16 - 4.5) * weights)


@pytest.mark.parametrize(
    ("skipped", "change"),
    [(["lm_head"], 0), ([], -TABLE), (["lm_head", "model.layers.1.self_attn.k_proj"], VALUES)],
)
def test_a_list_of_modules_for_bitsandbytes_to_skip_replaces_the_head(tmp_path, skipped, change):
    usual, listed = (
        weight_bits(tmp_path, LLAMA | {"quantization_config": BITSANDBYTES | {"llm_int8_skip_modules": it}})
        for it in (None, skipped)
    )
    assert listed - usual == (16 - 4.5) * change


def test_bitsandbytes_leaves_experts_wide_and_the_verdict_says_so(tmp_path):
    model = model_in(tmp_path, SPARSE | {"quantization_config": BITSANDBYTES})
    with pytest.warns(InputNote, match="Transformers 5"):
        found = decoding(model, "l4")
    assert 8 * found["weight_bytes"] == 16 * parameter_count(model) - (16 - 4.5) * 2 * ATTENTION
    assert "vLLM" in found["fits_caveats"].item()
    assert "fits_caveats" not in decoding(model, "l4", weight_bits=4)


def test_bits_with_no_method_are_gptqs_unless_they_have_a_mode(tmp_path):
    def bits(**keys):
        return weight_bits(tmp_path, LLAMA | {"quantization_config": MLX | keys})

    assert bits() == bits(quant_method="gptq")
    assert bits() > bits(mode="affine") == weight_bits(tmp_path, LLAMA | {"quantization": MLX})

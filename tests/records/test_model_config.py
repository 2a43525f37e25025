import json
from dataclasses import replace
from pathlib import Path

import pytest

from memorywall._base.errors import InputError
from memorywall.records.foreign.model_config import load_model
from memorywall.workloads.models.step import parameter_count
from memorywall.workloads.models.transformer import GPT2

LLAMA = {"model_type": "llama"}
LLAMA_3 = LLAMA | {"vocab_size": 128256, "num_key_value_heads": 8}
LLAMA_3_2_1B = LLAMA_3 | {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "head_dim": 64,
    "tie_word_embeddings": True,
}


def saved(folder, config):
    (folder / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    return folder / "config.json"


@pytest.mark.parametrize(
    ("config", "published"),
    [
        ({"model_type": "gpt2", "n_inner": None}, 124_439_808),
        ({"architectures": ["GPT2LMHeadModel"], "n_layer": 6}, 81_912_576),
        (LLAMA, 6_738_415_616),
        (LLAMA_3 | {"intermediate_size": 14336}, 8_030_261_248),
        (LLAMA_3_2_1B, 1_235_814_400),
    ],
    ids=["gpt2", "distilgpt2", "llama-2-7b", "llama-3-8b", "llama-3.2-1b"],
)
def test_parameter_counts_are_the_published_ones(tmp_path, config, published):
    assert parameter_count(load_model(saved(tmp_path, config))) == published


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "gpt2"},
        {"model_type": "gpt2", "hidden_size": 96, "n_inner": 100, "tie_word_embeddings": False},
        LLAMA,
        LLAMA_3_2_1B,
        LLAMA | {"num_hidden_layers": 2, "head_dim": 48, "attention_bias": True, "mlp_bias": True},
    ],
)
def test_parameter_counts_and_defaults_are_hugging_faces(tmp_path, config):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = load_model(saved(tmp_path, config))
    theirs = transformers.AutoConfig.from_pretrained(tmp_path)
    with torch.device("meta"):
        assert (
            parameter_count(model) == transformers.AutoModelForCausalLM.from_config(theirs).num_parameters()
        )
    assert model.max_context == theirs.max_position_embeddings


def test_a_model_is_found_by_name_file_folder_or_relative_path(tmp_path):
    (folder := tmp_path / "my model").mkdir()
    path = saved(folder, {"model_type": "gpt2", "n_layer": 48, "n_head": 25, "n_embd": 1600})
    path.write_text(path.read_text(), encoding="utf-8-sig")
    assert load_model(" GPT2-XL ") == GPT2["gpt2-xl"]
    found = {load_model(path), load_model(str(folder)), load_model("my model/config.json", tmp_path)}
    assert found == {replace(GPT2["gpt2-xl"], name="my model")}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("gpt2-xll", "Did you mean gpt2-xl"),
        ("", "Choose from"),
        ("x" * 5000, "no file"),
        (Path("gpt2"), "no file"),
    ],
    ids=["near", "empty", "long", "path"],
)
def test_an_unknown_model_is_refused(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        load_model(given, tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, "key model_type: the architecture 'mamba'"),
        ({"architectures": ["BertModel"]}, "'BertModel'"),
        ({"n_layer": 2}, "key model_type: the key is missing"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "cross-attention"),
        ({"model_type": "gpt2", "n_head": 7}, "7 heads do not divide"),
        (LLAMA | {"num_attention_heads": 7}, "Add head_dim"),
        (LLAMA | {"num_key_value_heads": 5}, "key num_key_value_heads"),
        (LLAMA | {"num_hidden_layers": 513}, "key num_hidden_layers.* 1 to 512"),
        *(
            (LLAMA | {"hidden_size": bad}, "key hidden_size")
            for bad in (0, None, 1.5, "64", True, 1e99, float("nan"))
        ),
        (LLAMA | {"tie_word_embeddings": "false"}, "true or false"),
        ("{", "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="nested"),
        ("[]", "holds no keys"),
        pytest.param(" " * 2**24, "past the limit of 8 MiB", id="large"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, config, message):
    with pytest.raises(InputError, match=f"config.json.*{message}"):
        load_model(saved(tmp_path, config))

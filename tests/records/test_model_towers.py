"""Vision and audio towers: against Hugging Face's own models, and what is said where one is not known."""

import json

import pytest

from memorywall import Step, load_model
from memorywall._base.errors import InputNote
from memorywall.answers.llm import decoding
from memorywall.records.foreign.model_config.keys import read_data
from memorywall.workloads.models.step import active_parameter_count, footprint, parameter_count

TEXT = {"hidden_size": 384, "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 6}
TEXT |= {"vocab_size": 300, "pad_token_id": 0}
VISION = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4}
VISION |= {"image_size": 60, "patch_size": 10}
QWEN = {"hidden_size": 64, "depth": 3, "num_heads": 4, "patch_size": 10, "spatial_merge_size": 3}
INTERN = {"attention_bias": True, "use_qk_norm": True, "norm_type": "rms_norm", "use_mean_pooling": False}
VARIED = [
    *(
        (kind, {"vision_config": VISION})
        for kind in ("llava_next", "gemma3", "smolvlm", "llama4", "aya_vision")
    ),
    *((kind, {"vision_config": QWEN}) for kind in ("qwen2_5_vl", "qwen3_5", "glm4v")),
    ("llava", {"vision_config": VISION | {"model_type": "pixtral"}, "multimodal_projector_bias": False}),
    ("llava", {"vision_config": {"model_type": "siglip_vision_model"}, "vision_feature_layer": [-1, -2]}),
    ("llava", {"text_config": TEXT | {"model_type": "gemma"}}),
    ("qwen2_vl", {"vision_config": QWEN | {"embed_dim": 32, "mlp_ratio": 3}}),
    ("qwen3_vl", {"vision_config": QWEN | {"deepstack_visual_indexes": [1]}, "tie_word_embeddings": True}),
    ("mistral3", {"vision_config": VISION, "spatial_merge_size": 3, "tie_word_embeddings": False}),
    ("internvl", {"vision_config": VISION | INTERN, "downsample_ratio": 0.25}),
    ("paligemma", {"vision_config": VISION, "projection_dim": 384}),
    ("voxtral", {"text_config": TEXT | {"head_dim": 64, "intermediate_size": 96}}),
    ("gemma4", {"vision_config": {"num_key_value_heads": 4}, "audio_config": {"hidden_size": 256}}),
]
WITHOUT_DEFAULTS = ("internvl_chat", "aya_vision", "paligemma", "voxtral")
LLAVA = {"model_type": "llava", "text_config": {"model_type": "llama", "num_hidden_layers": 2}}


def model_in(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return load_model(folder)


@pytest.mark.parametrize(
    ("kind", "keys"),
    VARIED + [(kind, {}) for kind in read_data("multimodal") if kind not in WITHOUT_DEFAULTS],
)
def test_parameters_are_those_of_hugging_faces_model(tmp_path, kind, keys):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = model_in(tmp_path, {"model_type": kind, "text_config": TEXT} | keys)
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    with torch.device("meta"):
        theirs = transformers.AutoModelForMultimodalLM.from_config(config)
    assert parameter_count(model) == theirs.num_parameters()
    config.save_pretrained(tmp_path)
    assert parameter_count(load_model(tmp_path)) == theirs.num_parameters()
    assert not model.uncounted


def test_llava_7b_has_its_published_size_and_its_tower_is_held_but_not_run(tmp_path):
    model = model_in(tmp_path, {"model_type": "llava", "text_config": {"vocab_size": 32064}})
    text = model_in(tmp_path, {"model_type": "llama", "vocab_size": 32064})
    assert (parameter_count(model), active_parameter_count(model)) == (7_063_427_072, parameter_count(text))
    whole, alone = (Step(it, "fp16", "decode", 1, 1, 4) for it in (model, text))
    assert footprint(whole).weights - footprint(alone).weights == 2 * (7_063_427_072 - parameter_count(text))
    assert whole.program().calls == alone.program().calls


def test_the_original_internvl_has_the_size_of_its_port(tmp_path):
    text = TEXT | {"model_type": "qwen2"}
    vision = VISION | {"model_type": "intern_vit_6b", "qkv_bias": True}
    original = model_in(
        tmp_path, {"model_type": "internvl_chat", "llm_config": text, "vision_config": vision}
    )
    port = {"model_type": "internvl", "text_config": text, "tie_word_embeddings": False}
    vision = VISION | INTERN | {"use_mean_pooling": True}
    assert parameter_count(original) == parameter_count(model_in(tmp_path, port | {"vision_config": vision}))


def test_a_file_from_transformers_4_ties_its_head_as_its_text_section_says(tmp_path):
    config = {"model_type": "mistral3", "text_config": TEXT}
    assert model_in(tmp_path, config).tied_embedding
    assert not model_in(tmp_path, config | {"transformers_version": "4.50.0"}).tied_embedding


@pytest.mark.parametrize(
    "keys",
    [
        {"vision_config": {"model_type": "new_tower"}},
        {"model_type": "new_wrapper", "vision_config": VISION},
        {"audio_config": {"d_model": 64}},
        {"audio_processor": {"config": {"attention_dim": 64}}},
        {"perceiver_config": {"resampler_depth": 6}, "use_resampler": True},
        {"mm_vision_tower": "owner/tower"},
    ],
)
def test_a_tower_of_unknown_size_leaves_the_verdict_open(tmp_path, keys):
    with pytest.warns(InputNote, match="lower bound"):
        found = decoding(model_in(tmp_path, LLAVA | keys), "l4")
    assert found["fits"].item() is None
    assert "lower bound" in found["fits_caveats"].item()


@pytest.mark.parametrize(
    "keys",
    [
        {"image_processor": {"do_resize": True, "size": {"height": 336, "width": 336}}},
        {"perceiver_config": {"resampler_depth": 6}, "use_resampler": False},
    ],
)
def test_a_section_with_no_weights_is_no_tower(tmp_path, keys):
    for config in (LLAVA | keys, LLAVA | {"text_config": LLAVA["text_config"] | keys}):
        assert decoding(model_in(tmp_path, config), "l4")["fits"].item() is True


def test_an_unknown_tower_whose_blocks_alone_are_too_large_does_not_fit(tmp_path):
    tower = {"model_type": "new_tower", "hidden_size": 8192, "num_hidden_layers": 48}
    with pytest.warns(InputNote):
        assert decoding(model_in(tmp_path, LLAVA | {"vision_config": tower}), "l4")["fits"].item() is False


@pytest.mark.parametrize(
    ("skipped", "saved"), [(["lm_head"], 1.5 - 4 / 64), (["lm_head", "vision_tower"], 0)]
)
def test_bitsandbytes_quantises_a_tower_unless_it_is_skipped(tmp_path, skipped, saved):
    keys = {"quantization_config": {"load_in_4bit": True, "llm_int8_skip_modules": skipped}}
    whole, text = (model_in(tmp_path, it | keys) for it in (LLAVA, LLAVA["text_config"]))
    with_tower, without = (footprint(Step(it, "auto", "decode", 1, 1)).weights for it in (whole, text))
    wide = 2 * (parameter_count(whole) - parameter_count(text))
    assert with_tower - without == wide - saved * 24 * 12 * 1024**2

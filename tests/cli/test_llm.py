import pytest

from memorywall import Step, load_model, predict

CONFIGS = {
    "llama/config.json": '{"model_type": "llama"}',
    "[red]short.json": '{"model_type": "gpt2", "n_layer": 1, "n_positions": 64}',
    "mamba.json": '{"model_type": "mamba"}',
    "prices.csv": "device,price_per_hour\nl4,0.9\n",
}


def test_the_headlines_come_from_a_prefill_and_a_decode_step(run):
    command = "llm gpt2 --device h100-sxm --dtype bf16 --batch 4 --context 128"
    found = run(f"{command} --json").json
    prefill, decode = (
        predict(Step(load_model("gpt2"), "bf16", phase, 4, 128), "h100-sxm")
        for phase in ("prefill", "decode")
    )
    assert found["time_to_first_token_seconds"] == prefill.seconds
    assert found["tokens_per_second"] == pytest.approx(4 / decode.seconds)
    assert (found["fits"], found["parameters"]) == (True, 124_439_808)
    assert found["footprint_bytes"]["weights"] == 2 * 124_439_808
    assert found["footprint_bytes"]["kv_cache"] == 2 * 12 * 4 * 128 * 768 * 2
    assert found["footprint_bytes"]["total"] == max(prefill.footprint_bytes, decode.footprint_bytes)
    words = run(command).words
    assert (
        f"expect {prefill.expected_error:.1%} for prefill and {decode.expected_error:.1%} for decode" in words
    )
    assert f"prefill bound by {prefill.bound_by}" in words
    assert f"decode bound by {decode.bound_by}" in words


def test_a_verdict_on_an_estimated_capacity_says_so(run):
    files = {"guess.yaml": "extends: t4\nestimates: [dram.capacity]\n", "t.csv": "op,dtype,n\naxpy,fp32,8\n"}
    for command in ("llm gpt2 --device", "compare t.csv --devices", "offload gemv 900 900 --device"):
        assert "an estimated 15 GiB" in run(f"{command} guess.yaml", files).words
        assert "an estimated 15 GiB" not in run(f"{command} t4").words
    assert run("llm gpt2 --device guess.yaml --json").json["memory_is_estimate"] is True


def test_a_7b_llama_needs_quantising_on_a_small_jetson(run):
    command = "llm llama --device jetson-orin-nano-8gb"
    plain = run(command, CONFIGS)
    assert "fits no" in plain.words
    assert "It would fit with --weight-bits 4" in plain.words
    assert "does not fit" in plain.err
    found = run(f"{command} --weight-bits 4 --json").json
    assert found["fits"]
    assert found["tokens_per_second"] < 68e9 / 3.25e9  # every token reads the blocks' weights
    assert run(f"{command} --batch 64 --json").json["would_fit_with"] == [{"weight_bits": 4, "batch": 6}]


def test_each_change_that_is_offered_fits_and_a_smaller_one_does_not(run):
    command = "llm llama-3.2-3b --device l4 --batch 48 --context 4096 --json"
    changes = run(command).json["would_fit_with"]
    assert [name for change in changes for name in change] == ["batch", "context", "kv_dtype", "gpus"]
    for name, value in (pair for change in changes for pair in change.items()):
        flag = f"--{name.replace('_', '-')}"
        assert run(f"{command} {flag} {value}").json["fits"]
        if name in ("batch", "context"):
            assert not run(f"{command} {flag} {value + 1}").json["fits"]


@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        ("llama-3.1-70b --device jetson-agx-orin-64gb --dtype fp8", {"dtype": "auto", "weight_bits": 4}),
        ("llama-3.1-8b --device jetson-orin-nano-8gb", {"weight_bits": 4, "kv_dtype": "fp8"}),
        ("qwen3-8b --device l4 --dtype fp32", {"dtype": "fp16"}),
    ],
)
def test_fewer_bits_are_offered_whatever_the_precision(run, arguments, change):
    assert run(f"llm {arguments} --json").json["would_fit_with"][0] == change


def test_the_verdict_says_which_program_it_means_for_bitsandbytes_experts(run):
    config = '{"model_type": "qwen3_moe", "quantization_config": {"load_in_4bit": true}}'
    found = run("llm m.json --device rtx-4090 --json", {"m.json": config}).json
    assert found["fits"] is False and {"weight_bits": 8} in found["would_fit_with"]
    (caveat,) = found["fits_caveats"]
    assert "Transformers 5" in caveat and "vLLM" in caveat
    for command in ("llm m.json --device", "compare m.json --devices"):
        assert caveat in " ".join(run(f"{command} rtx-4090").out.split())


def test_an_unknown_tower_gives_no_yes_and_no_rank(run):
    files = {"m.json": '{"model_type": "qwen3_5", "audio_config": {"channels": 64}}'}
    assert "fits unknown: at least" in run("llm m.json --device h100-sxm", files).words
    standings = run("compare m.json --devices t4,h100-sxm --json").json["devices"]
    assert [(it["rank"], it["fits"]) for it in standings] == [(None, None), (None, False)]


def test_a_prefill_is_held_a_chunk_at_a_time(run):
    found = run("llm llama-3.1-8b --device h100-sxm --batch 256 --context 1024 --json").json
    assert found["fits"] and found["footprint_bytes"]["activations"] < 2**30
    assert found["footprint_bytes"]["kv_cache"] == 256 * 1024 * 32 * 2 * 8 * 128 * 2


def test_cost_is_for_all_the_gpus_and_a_batch_trades_speed_for_it(run):
    command = "llm llama-3.2-1b --device l4 --gpus 2 --batch 4 --context 65536 --prices prices.csv --batches"
    found = run(f"{command} --json", CONFIGS).json
    assert found["cost_per_million_tokens"] == pytest.approx(
        2 * 0.9 / 3600 / found["tokens_per_second"] * 1e6
    )
    assert found["footprint_bytes"]["weights"] == pytest.approx(2 * found["parameters"], rel=1e-3)
    first, *_, last = found["batches"]
    assert (first["batch"], last["batch"]) == (1, found["largest_batch"])
    assert last["tokens_per_second"] > first["tokens_per_second"] > last["tokens_per_second_per_user"]
    words = run(command).words
    assert "several GPUs are simulated only" in words and "llama.cpp" in words


def test_compare_ranks_cards_for_a_model(run):
    command = "compare llama-3.1-8b --devices t4,l4,jetson-agx-orin-64gb,h100-sxm --prices prices.csv"
    ranks = [(it["rank"], it["device"]) for it in run(f"{command} --json", CONFIGS).json["devices"]]
    assert ranks == [(1, "h100-sxm"), (2, "l4"), (3, "jetson-agx-orin-64gb"), (None, "t4")]
    assert "jetson-agx-orin-64gb has no second GPU" in run(f"{command} --gpus 2").words
    assert "as a column" in run("compare prices.csv --devices t4 --batch 2").refusal


def test_a_table_of_steps_takes_gpus_and_a_precision_for_the_cache(run):
    table = "model,dtype,phase,batch,context,gpus,kv_dtype\nllama-3.2-1b,auto,decode,8,4096,2,fp8\n"
    (row,) = run("predict t.csv --device l4", {"t.csv": table}).rows
    step = Step(load_model("llama-3.2-1b"), "bf16", "decode", 8, 4096, gpus=2, kv_dtype="fp8")
    assert float(row["predicted_seconds"]) == pytest.approx(predict(step, "l4").seconds, rel=1e-5)
    assert "row 2, column gpus" in run("predict t.csv --device jetson-agx-orin-64gb").refusal


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("llama --device h100-sxm", "No measured step has fp16"),
        ("gpt2 --weight-bits 4 --device h100-sxm", "No measured step has weights quantised in this way"),
        ("mixtral-8x7b --device h200-sxm", "No measured step has fewer or more than eight"),
        ("qwen3-30b-a3b --dtype fp8 --device h200-sxm", "No measured step has experts in fp8"),
        ("qwen3-8b --load burst --device h100-sxm", "Fused steps were measured only under sustained"),
        ("gpt2 --device t4", "t4 has no records"),
    ],
)
def test_it_says_what_is_not_validated(run, arguments, reason):
    assert f"not validated. {reason}" in run(f"llm {arguments}", CONFIGS).words


def test_every_grouping_adds_up_to_the_step(run):
    command = "llm gpt2 --device t4 --by kernel --by layer --by tensor"
    found = run(f"{command} --json").json
    for step in (found["prefill"], found["decode"]):
        for grouping in ("per_kernel", "per_layer", "per_tensor"):
            for key, total in step["traffic"].items():
                assert sum(row[key] for row in step[grouping]) == pytest.approx(total)
        for grouping in ("per_kernel", "per_layer"):
            assert sum(row["seconds"] for row in step[grouping]) == pytest.approx(step["seconds"])
        assert [row["layer"] for row in step["per_layer"]] == ["embedding", *map(str, range(12)), "head"]
    reads = {row["tensor"]: row["dram_read_bytes"] for row in found["decode"]["per_tensor"]}
    assert reads["mlp_up.weight"] == pytest.approx(12 * 768 * 3072 * 2, rel=0.05)
    assert {row["kernel"]: row["calls"] for row in found["decode"]["per_kernel"]}["qkv"] == 12
    assert run(command).out.count("decode, per ") == 3


def test_the_default_context_keeps_within_the_model_and_its_name_stays_text(run):
    title = run("llm [red]short.json --device t4", CONFIGS).out.splitlines()[0]
    assert title.startswith("[red]short (")
    assert "fp16, batch 1, context 64" in title


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gpt3", "Did you mean gpt2"),
        ("mamba.json", "'mamba' is not modelled"),
        ("qwen3-8b --gpus 3", "Give one of 1, 2, 4, 8, 16"),
        ("gpt2 --kv-dtype int3", "--kv-dtype: unknown precision"),
        ("gpt2 --price nan", "--price"),
        ("gpt2 --context 1025", "--context: 1,025 is past the limit of gpt2"),
        ("gpt2 --context 0", "--context: 0 is not a size"),
        ("gpt2 --batch 100000", "--batch: 100,000 is past the limit"),
        ("gpt2 --weight-bits 0", "--weight-bits: 0 is not offered"),
        ("gpt2 --dtype bf16", "t4 has no bf16"),
        ("gpt2 --by head", "'head'"),
    ],
)
def test_bad_arguments_are_refused(run, arguments, message):
    assert message in run(f"llm {arguments} --device t4", CONFIGS).refusal

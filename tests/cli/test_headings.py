"""A column of ours under another name is refused by that name. Any other column passes through."""

import pytest

GEMM = "op,dtype,m,n,k", "gemm,fp16,64,64,64"
ATTENTION = "op,dtype,m,n,k,batch", "attention,fp16,64,64,64,8"
STEP = "model,dtype,phase,batch,context", "gpt2,fp16,decode,1,16"


def with_column(table, heading, cell):
    return {"t.csv": f'{table[0]},"{heading}"\n{table[1]},\n{table[1]},"{cell}"\n'}


def cases(table, column, cell, headings):
    return [(table, heading, cell, column) for heading in headings.split(", ")]


@pytest.mark.parametrize(
    ("table", "heading", "cell", "column"),
    [
        *cases(GEMM, "calls", "1,000", "count, Count, # of Calls, n_calls, ncalls, numCalls, cals, qty"),
        *cases(GEMM, "calls", "32", "repeats, calls/step, count per step, kernel_count, num_layers, freq"),
        *cases(GEMM, "calls", "0", "Instances, times, n_iter, occurrences, call_count, launches, num_runs"),
        *cases(GEMM, "batch", "8", "Batch Size, batchCount, bsz, B, bacth, micro_batch, num_heads, batches"),
        *cases(GEMM, "layout", "NT", "layuot, trans, transpose, mode, Matrix layout"),
        *cases(GEMM, "layout", "T", "transA, trans_b, transposed"),
        *cases(ATTENTION, "causal", "false", "is_causal, casual, causal_mask, isCausal"),
        *cases(ATTENTION, "causal", "causal", "attn_type, mode, variant"),
        *cases(GEMM, "layout", "T", "opA, opB, op_a, opb"),
        *cases(GEMM, "calls", "32", "ncall, num_blocks, call_freq"),
        *cases(STEP, "gpus", "4", "n_chips, chips, card"),
        *cases(STEP, "gpus", "1024", "num_gpu, n_chips, devices"),
        *cases(ATTENTION, "window", "16", "sliding_window, window_size, windw"),
        *cases(ATTENTION, "group", "2", "kv_heads, num_key_value_heads, gqa, group_size, n_kv_heads"),
        *cases(STEP, "gpus", "4", "tp, TP size, tensor_parallel_size, num_gpus, ngpu, world_size, GPU count"),
        *cases(STEP, "gpus", "2", "gpu, devices, n_devices, tp_degree, gpsu"),
        *cases(STEP, "weight_bits", "int4", "weight_dtype, weights, quantization, quant, w_dtype, precision"),
        *cases(STEP, "weight_bits", "4", "bits, wbits, weightBits, bits per weight, weight_bit, quant_bits"),
        *cases(STEP, "weight_bits", "true", "load_in_4bit, quantised"),
        *cases(STEP, "weight_bits", "HQQ", "quant_method"),
        *cases(STEP, "kv_dtype", "fp8", "kv_cache_dtype, cache_dtype, kv, KV precision, kvdtype, kv_quant"),
        *cases(STEP, "kv_dtype", "8", "kv_bits, kv_cache_bits"),
        *cases(STEP, "calls", "100", "count, requests, steps"),
    ],
)
def test_another_name_is_refused(run, table, heading, cell, column):
    refusal = run("compare t.csv --devices t4", with_column(table, heading, cell)).refusal
    assert f"t.csv, row 1: the column {heading!r} looks like {column}. Rename" in refusal


@pytest.mark.parametrize(
    ("table", "heading", "cell", "_"),
    [
        *cases(GEMM, None, "7", "id, layer, run, iteration, order, batch_id, flop_count, account, patch, #"),
        *cases(GEMM, None, "7", "recalls, cells, frequency_mhz, ms per call, time, gbps, sm_count, rank"),
        *cases(GEMM, None, "4", "tp, kv_heads, window_size, size, total, No., layer number, batch_no"),
        *cases(GEMM, None, "text", "notes, count, call_site, batch_name, transformer, order, kernel, type"),
        *cases(GEMM, None, "1", "count, batch_size"),
        *cases(GEMM, None, "1410", "gpu_freq, clock_freq, sm_frequency, memory_freq, block, block_size"),
        *cases(ATTENTION, None, "forward", "attn_type, mode, variant"),
        *cases(STEP, None, "4090", "gpu, device, card"),
        *cases(STEP, None, "H100", "gpu, device, card"),
        *cases(STEP, None, "8", "kv_heads, layers, heads, gpu_util, weight_bytes, kv_cache_gb, params, cpus"),
        *cases(STEP, None, "fp16", "weight_dtype, kv_cache_dtype"),
        *cases(STEP, None, "none", "quantization"),
    ],
)
def test_an_unrelated_column_changes_nothing(run, table, heading, cell, _):
    plain = run("compare t.csv --devices t4 --json", with_column(table, "remark", "")).json
    assert run("compare t.csv --devices t4 --json", with_column(table, heading, cell)).json == plain


def test_every_such_column_is_named_at_once(run):
    table = f"{STEP[0]},tp,weight_dtype\n{STEP[1]},4,int4\n"
    refusal = run("predict t.csv --device t4", {"t.csv": table}).refusal
    assert "'tp' looks like gpus, and the column 'weight_dtype' looks like weight_bits" in refusal


def test_an_empty_column_of_ours_lets_the_other_pass(run):
    table = f"{GEMM[0]},batch_size,batch\n{GEMM[1]},8,\n"
    assert run("predict t.csv --device t4", {"t.csv": table}).rows[0]["batch_size"] == "8"


def test_predict_counts_no_calls_and_passes_a_count_through(run):
    assert run("predict t.csv --device t4", with_column(GEMM, "count", "9")).rows[1]["count"] == "9"


@pytest.mark.parametrize(
    "command",
    ["calibrate in/t.csv -o o.yaml", "calibrate in -o o.yaml", "measure table --table in/t.csv -o out"],
)
@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("op,dtype,m,n,k,bs,ms\ngemm,fp16,64,64,64,8,1", "'bs' looks like batch"),
        ("op,precision,m,n,k,ms\ngemm,fp16,64,64,64,1", "'precision' looks like dtype"),
        ("kernel,dtype,m,n,k,ms\ngemm,fp16,64,64,64,1", "'kernel' looks like op"),
    ],
)
def test_tables_to_calibrate_on_or_to_measure_are_held_to_the_same(run, command, table, message):
    refusal = run(command, {"in/t.csv": table}).refusal
    assert message in refusal and "left out" not in refusal


def test_an_hourly_price_beside_a_bare_price_is_not_ignored(run):
    files = with_column(GEMM, "remark", "") | {"p.csv": "device,price,hourly rate\nt4,900,0.5\n"}
    assert "'hourly_rate' both hold prices" in run("compare t.csv --devices t4 --prices p.csv", files).refusal

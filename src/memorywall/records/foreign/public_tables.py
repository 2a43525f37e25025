"""Reads NVIDIA's public timings of vLLM from the wheel of aiconfigurator-core. Parquet needs pyarrow."""

import io
import zipfile
from pathlib import Path

import pandas as pd

from memorywall._base.errors import InputError
from memorywall.workloads.kernel import RECORDED_FIELDS

# Catalogue name: the wheel's name for the card, and the release of vLLM that was timed on it.
TABLES = {
    "a100-sxm-80gb": ("a100_sxm", "0.14.0"),
    "l40s": ("l40s", "0.24.0"),
    "h100-sxm": ("h100_sxm", "0.24.0"),
    "h200-sxm": ("h200_sxm", "0.24.0"),
    "b200": ("b200_sxm", "0.24.0"),
    "rtx-pro-6000": ("rtx_pro_6000_server", "0.24.0"),
}
_ALL_REDUCE_RELEASES = {"l40s": "0.14.0"}  # where it is another
_PRECISIONS = {"bfloat16": "bf16", "fp8": "fp8", "nvfp4": "fp4"}
_WIDEST_HEAD = 256


def read_public(wheel: Path, device: str) -> pd.DataFrame:
    """Rows as in our records. Their `table` is bf16, fp8 or fp4 for GEMMs, or prefill or decode."""
    tables = [
        _products(wheel, device),
        _attention(wheel, device, "prefill"),
        _attention(wheel, device, "decode"),
    ]
    rows = pd.concat(tables).eval("seconds = latency / 1000")
    # Heads and sequences are one batch here, so several of NVIDIA's rows can be one kernel.
    return rows.groupby(["table", *RECORDED_FIELDS], as_index=False)["seconds"].median()


def _products(wheel: Path, device: str) -> pd.DataFrame:
    rows = _read(wheel, device, "gemm", "gemm")
    dtypes = rows["gemm_dtype"].map(_PRECISIONS)
    rows = rows.assign(table=dtypes, dtype=dtypes).dropna(subset="dtype")
    return _less_quantising(rows).assign(op="gemm", layout="NT", batch=1, group=1, causal=0, window=0)


def _less_quantising(rows: pd.DataFrame) -> pd.DataFrame:
    """Subtracts the time that vLLM's low-precision layers take to quantise their input, the same for any n.

    That time is what the narrowest layer takes more than in bf16. Rows that are mostly that are left out.
    """
    narrowest = rows[rows["n"] == rows["n"].min()].groupby(["dtype", "m", "k"])["latency"].median()
    more = narrowest.sub(narrowest["bf16"]).reorder_levels(narrowest.index.names).clip(lower=0)
    rows = rows.join(more.rename("quantising"), on=["dtype", "m", "k"]).fillna({"quantising": 0.0})
    return rows.query("quantising < latency / 2").eval("latency = latency - quantising")


def _attention(wheel: Path, device: str, phase: str) -> pd.DataFrame:
    """Reads the bf16 attention timings, less the cases for which vLLM falls back on a Triton kernel."""
    rows = _read(
        wheel, device, "attention", {"prefill": "context", "decode": "generation"}[phase] + "_attention"
    )
    rows = rows[(rows["kv_cache_dtype"] == "bfloat16") & ~rows["kernel_source"].str.contains("triton")]
    rows = rows[(rows["head_dim"] <= _WIDEST_HEAD) & (rows["num_heads"] % rows["num_key_value_heads"] == 0)]
    rows = rows[rows["isl"] > 1] if phase == "prefill" else rows
    return rows.assign(
        **{
            "table": phase,
            "op": "attention",
            "dtype": "bf16",
            "layout": "NN",
            "causal": int(phase == "prefill"),
        },
        m=rows["isl"],
        n=rows["isl"] + rows["step"],
        k=rows["head_dim"],
        batch=rows["batch_size"] * rows["num_heads"],
        group=rows["num_heads"] // rows["num_key_value_heads"],
        window=rows.get("window_size", 0),
    )


def read_all_reduce(wheel: Path, device: str) -> pd.DataFrame:
    """Reads vLLM's all-reduce timings in a CUDA graph: `bytes` on each of the `gpus`, and `seconds`."""
    rows = _read(wheel, device, "comm", "custom_allreduce", _ALL_REDUCE_RELEASES.get(device))
    rows = rows[rows["kernel_source"].str.endswith("graph")]
    rows = rows.assign(bytes=2 * rows["message_size"], gpus=rows["num_gpus"], seconds=rows["latency"] / 1000)
    return rows.groupby(["bytes", "gpus"], as_index=False)["seconds"].median()


def _read(wheel: Path, device: str, folder: str, name: str, release: str | None = None) -> pd.DataFrame:
    system, release = TABLES[device][0], release or TABLES[device][1]
    member = f"aiconfigurator_core/systems/data/{system}/{folder}/vllm/{release}/{name}_perf.parquet"
    try:
        with zipfile.ZipFile(wheel) as archive:
            return pd.read_parquet(io.BytesIO(archive.read(member)))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{wheel} gives no table for {device} ({error}). Delete it and run again.") from None

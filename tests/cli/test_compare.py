import re

import pytest

from memorywall import Kernel, predict

TABLE = "op,dtype,m,n,k,calls\ngemm,fp16,2048,2048,2048,100\naxpy,fp32,,1e8,,\n"
PRICES = "device,price_per_hour\nT4,0.36\nh100-sxm,3.6\nunused,1\n"


@pytest.fixture
def compare(run):
    def compare(options, table=TABLE, **files):
        return run(f"compare t.csv {options}", {"t.csv": table, "p.csv": PRICES} | files)

    return compare


def test_devices_are_ranked_by_calls_times_seconds_and_priced(compare):
    outcome = compare("--devices t4,h100-sxm,a100-sxm-80gb,t4 --prices p.csv --json")
    h100, a100, t4 = ranked = outcome.json["devices"]
    assert [each["device"] for each in ranked] == ["h100-sxm", "a100-sxm-80gb", "t4"]
    assert [each["rank"] for each in ranked] == [1, 2, 3]
    gemm = predict(Kernel("gemm", "fp16", 2048, 2048, 2048), "h100-sxm")
    axpy = predict(Kernel("axpy", "fp32", n=10**8), "h100-sxm")
    assert h100["seconds"] == pytest.approx(100 * gemm.seconds + axpy.seconds)
    assert h100["footprint_bytes"] == 8 * 10**8
    errors = sorted([gemm.expected_error, axpy.expected_error])
    assert errors[0] < h100["expected_error"] < errors[1]
    assert (h100["cost"], t4["cost"]) == pytest.approx((h100["seconds"] / 1000, t4["seconds"] / 10_000))
    assert a100["cost"] is t4["expected_error"] is None
    assert "no price for a100-sxm-80gb" in outcome.err


def test_a_device_too_small_or_without_the_precision_is_listed_last(compare):
    table, options = "op,dtype,n\naxpy,bf16,7e9\n", "--devices t4,rtx-4090,jetson-agx-orin-64gb"
    jetson, rtx, t4 = compare(f"{options} --json", table).json["devices"]
    assert (jetson["rank"], jetson["fits"], rtx["rank"], rtx["fits"]) == (1, True, None, False)
    assert rtx["seconds"] < jetson["seconds"]
    assert (t4["lacks"], t4["seconds"], t4["rank"]) == (["bf16"], None, None)
    words = compare(f"{options} --prices p.csv", table).words
    assert "t4 unable" in words
    assert "t4 has no bf16" in words
    assert "rtx-4090 has 22.61 GiB usable (23.61 GiB, less 1 GiB for the runtime)" in words
    assert "t4 unable" in compare("--devices t4", table).words


def test_a_row_that_is_never_called_counts_for_nothing(compare):
    with_idle_row = compare("--devices t4 --json", TABLE + "axpy,bf16,,1e12,,0\n").json
    assert with_idle_row["devices"] == compare("--devices t4 --json").json["devices"]


def test_steps_on_a_device_of_ones_own(compare):
    table = "model,dtype,phase,batch,context,calls\ngpt2,fp16,decode,1,64,50\n"
    faster = {"mine.yaml": "extends: t4\ndram:\n  bandwidth: 640 GB/s\n"}
    ranked = compare("--devices t4,mine.yaml --json", table, **faster).json["devices"]
    assert [each["device"] for each in ranked] == ["mine", "t4"]


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        *(
            ("--devices t4", TABLE.replace("100", calls), "row 2, column calls")
            for calls in ("-1", "0.5", "x", "1e99")
        ),
        ("--devices t4", "op,dtype,n,calls\naxpy,fp32,8,0", "every row has 0 calls"),
        ("--devices t4", TABLE + "axpy,fp32,,0,,1", "row 4, column n"),
        ("--devices t4,l5", TABLE, "Unknown device 'l5'"),
        ("--devices ,", TABLE, "names no device"),
        ("--devices t4,t4.yaml", TABLE, "two devices are named t4"),
        ("--devices t4 --prices absent.csv", TABLE, "cannot read absent.csv"),
    ],
)
def test_bad_input_is_refused(compare, options, table, message):
    assert re.search(message, compare(options, table, **{"t4.yaml": "extends: l4"}).refusal)


def test_a_heading_beside_the_real_one_is_the_users_own(run):
    table = "op,dtype,n,calls,count\naxpy,fp32,64,2,3\n"
    assert run("compare t.csv --devices t4", {"t.csv": table}).err == ""


def test_a_price_that_matches_no_device_gets_a_note_with_the_nearest(run):
    prices = "device,price_per_hour\nT4,1\nNVIDIA A100 80GB,3\nH200,5\nl4,2\n"
    files = {"t.csv": "op,dtype,n\naxpy,fp32,64\n", "p.csv": prices}
    first, second, unpriced = run(
        "compare t.csv --devices t4,a100-sxm-80gb --prices p.csv", files
    ).err.splitlines()
    assert "row 3: no device is named 'NVIDIA A100 80GB'" in first and first.endswith("is a100-sxm-80gb.")
    assert "row 4: no device is named 'H200'" in second and second.endswith("is h200-sxm.")
    assert "no price for a100-sxm-80gb" in unpriced

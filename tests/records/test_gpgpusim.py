import pytest

from memorywall._base.errors import InputError, InputNote
from memorywall.hardware.catalogue import gpgpusim_cards, load_device
from memorywall.hardware.device_file import device_yaml
from memorywall.records.foreign.gpgpusim import read_gpgpusim

pytestmark = pytest.mark.filterwarnings("ignore:.*dram.capacity is an estimate")

LEAST = """\
-gpgpu_n_clusters 15
-gpgpu_n_cores_per_cluster 2  # -gpgpu_n_clusters 99
-gpgpu_n_mem 12 -gpgpu_n_sub_partition_per_mchannel 2
-gpgpu_clock_domains 1365:1200:1000.0:3500
-gpgpu_cache:dl2 S:64:128:16,L:B:m:L:P,A:192:4
-gpgpu_dram_buswidth 2
-dram_data_command_freq_ratio 4
"""
FULL = f"""{LEAST}\
-gpgpu_compute_capability_major 7
-gpgpu_compute_capability_minor 5
-gpgpu_dram_timing_opt "nbk=16:
    CL=20"
-trace_sampling_memory_partition -1
-gpgpu_shader_core_pipeline 1024:32
-gpgpu_shader_registers 32768
-gpgpu_shmem_size 49152
-gpgpu_unified_l1d_size 96
-gpgpu_num_sp_units 4
-gpgpu_num_dp_units 2
-ptx_opcode_initiation_fp 1,1,1,2,4
-ptx_opcode_initiation_dp 8,8,8,32,130
-gpgpu_l1_latency 30
-gpgpu_l2_rop_latency 170
-dram_latency 100
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "SM75 <mine>" / "gpgpusim.config"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return read_gpgpusim(path)

    return read


def figures(device):
    return {key: value for key, value, _ in device.figures()}


def test_stated_figures_by_hand_and_every_other_is_an_estimate(read):
    device = read(FULL)
    stated = {key: value for key, value in figures(device).items() if key not in device.estimates}
    assert stated == pytest.approx(
        {
            **{"sms": 30, "clock": 1365e6, "threads_per_sm": 1024, "warp_size": 32},
            **{"peak.fp32": 30 * 64 * 2 * 1365e6, "peak.fp64": 30 * 2 * 2 * 1365e6},
            **{"registers_per_sm": 2**17, "shared_memory_per_sm": 49152, "l1.capacity": 96 * 1024},
            **{"l2.capacity": 3 * 2**20, "l2.ways": 16, "l2.partitions": 1, "dram.bandwidth": 336e9},
        }
    )
    assert (device.title, device.architecture) == ("SM75-mine (GPGPU-Sim)", "turing")
    assert (device.l2.bandwidth, device.dram.latency) == pytest.approx((24 * 32 * 1e9, 300 / 1365e6))


def test_it_agrees_with_the_books_virtual_rtx_2060(read):
    ours, books = figures(read(FULL)), figures(gpgpusim_cards()[1])
    for key in ("sms", "clock", "peak.fp32", "peak.fp16", "l1.bandwidth", "l2.capacity", "dram.bandwidth"):
        assert ours[key] == pytest.approx(books[key], rel=1e-3)


@pytest.mark.parametrize("capability", [13, 20, 35, 52, 61, 70, 75, 80, 86, 89, 90, 100, 120])
def test_the_device_file_loads_as_the_same_device(read, tmp_path, capability):
    device = read(f"{LEAST}-gpgpu_ptx_force_max_capability {capability}\n")
    (tmp_path / "card.yaml").write_text(device_yaml(device), encoding="utf-8")
    loaded = load_device(tmp_path / "card.yaml")
    assert figures(loaded) == pytest.approx(figures(device), rel=1e-5, abs=0)
    assert (loaded.name, loaded.estimates) == ("card", device.estimates)
    assert "peak.fp32" in loaded.estimates


def test_an_old_card_has_unsectored_caches_and_no_tensor_cores(read):
    old = "-gpgpu_cache:dl2 32:128:8,L:B\n-gpgpu_cache:dl1 32:128:4,L:L\n-gpgpu_ptx_force_max_capability 20\n"
    device = read(LEAST + old)
    assert (device.l2.capacity, device.l1.capacity) == (768 * 1024, 16 * 1024)
    assert (device.peak.fp16, device.peak.bf16) == (device.peak.fp32, None)


@pytest.mark.parametrize(
    ("options", "kibibytes"),
    [
        ("", 32),
        ("-gpgpu_adaptive_cache_config 1", 128),
        ("-adaptive_volta_cache_config 1", 128),
        ("-gpgpu_adaptive_cache_config 1 -gpgpu_unified_l1d_size 192", 192),
        ("-gpgpu_adaptive_cache_config 0 -gpgpu_unified_l1d_size 192", 32),
    ],
)
def test_an_adaptive_l1_takes_the_shared_memory_too(read, options, kibibytes):
    device = read(f"{LEAST}-gpgpu_cache:dl1 S:4:128:64,L:L\n-gpgpu_shmem_size 98304\n{options}\n")
    assert (device.l1.capacity, "l1.capacity" in device.estimates) == (kibibytes * 1024, False)


def test_without_units_of_their_own_doubles_run_on_the_special_function_units(read):
    device = read(f"{FULL}-gpgpu_num_dp_units 0\n-gpgpu_num_sfu_units 3\n")
    assert device.peak.fp64 == pytest.approx(30 * 3 * 2 * 1365e6)  # a unit does 32 lanes in 32 cycles


def test_chiplets_are_partitions_and_simple_dram_has_no_bus(read):
    options = "-gpgpu_clock_domains 900:900:900:1000 -gpgpu_n_chiplet_partition 2 -gpgpu_simple_dram_model 1"
    with pytest.warns(InputNote, match="simple_dram_model has no bus"):
        device = read(LEAST + options)
    assert (device.l2.partitions, device.dram.bandwidth) == (2, 12 * 32 * 1e9)
    assert "dram.bandwidth" in device.estimates


def test_dram_that_outruns_the_l2_is_doubted(read):
    with pytest.warns(InputNote, match="2.69 TB/s is implausible beside the L2's 768 GB/s"):
        device = read(LEAST.replace("buswidth 2", "buswidth 16"))
    assert "dram.bandwidth" in device.estimates


def test_tensor_cores_can_be_switched_off(read):
    device = read(f"{FULL}-gpgpu_compute_capability_major 8\n-gpgpu_tensor_core_avail 0\n")
    assert (device.precisions, device.peak.fp16) == (("fp64", "fp32", "fp16"), device.peak.fp32)


def test_a_file_saved_on_windows(read):
    assert read("\ufeff" + FULL.replace("\n", " \r\n").replace(" 2", "\t2")) == read(FULL)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-gpgpu_n_clusters 15", "", "-gpgpu_n_clusters is missing"),
        ("clusters 15", "clusters 0", "line 1: -gpgpu_n_clusters is '0'"),
        ("mem 12", "mem", "line 3: -gpgpu_n_mem is ''"),
        ("1365:1200:", "1365,5:1200:", "line 4: .* 4 positive numbers"),
        ("S:64:128:16", "none", "line 5: .* sets, line size and ways"),
        ("1365:", "1.365:", "no possible GPU. clock"),
        ("1024:32", "1000:32", "multiple of warp_size"),
        ("-dram_latency 100", "#" * 2**20, "past the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(read, old, new, message):
    with pytest.raises(InputError, match=f"gpgpusim.config.*{message}"):
        read(FULL.replace(old, new))

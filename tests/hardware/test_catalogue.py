import pickle
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from pydantic import ValidationError

from memorywall._base.errors import InputError, InputNote
from memorywall.hardware.catalogue import device_names, load_device
from memorywall.hardware.device import Device

EXAMPLE = Path(__file__).parent / "fixtures" / "format-1.yaml"
GPUS = [name for name in device_names() if load_device(name).kind == "gpu"]


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        path = tmp_path / "my card.yaml"
        path.write_bytes(text.encode(encoding))
        return load_device(path)

    return load_text


def test_has_every_promised_name():
    promised = """a100-sxm-40gb a100-sxm-80gb a100-pcie-40gb h100-sxm h200-sxm gh200 v100-pcie-32gb t4 l4 l40s
        rtx-4090 jetson-orin-nano-8gb jetson-agx-orin-64gb mi250x-gcd max-1550-stack xeon-8280 epyc-7742"""
    assert set(promised.split()) <= set(device_names())


@pytest.mark.parametrize("name", device_names())
def test_entry_is_sourced_and_slows_with_distance(name):
    device = load_device(name)
    assert device.name == name
    assert device.sources and device.year
    levels = [level for level in (device.l1, device.l2, device.l3, device.dram) if level]
    for near, far in pairwise(levels):
        assert near.bandwidth > far.bandwidth and near.latency < far.latency and near.capacity < far.capacity
    assert device.shared_memory_per_sm <= device.l1.capacity or device.architecture in (
        "pascal",
        "cdna2",
        "cdna3",
    )
    assert (device.host_link is None) == (device.kind == "cpu")


@pytest.mark.parametrize("name", GPUS)
def test_fp32_peak_follows_from_sms_lanes_and_clock(name):
    device = load_device(name)
    lanes = 64 if name.startswith(("p100", "v100", "t4", "a100")) else 128
    assert device.peak.fp32 == pytest.approx(device.sms * lanes * 2 * device.clock, rel=0.01)


def test_geforce_tensor_rate_is_the_one_with_fp32_sums():
    card = load_device("rtx-4090")
    assert card.peak_flops("fp16") / card.peak_flops("fp32") == pytest.approx(2, rel=0.01)


def test_reads_a_whole_file_into_si():
    device = load_device(EXAMPLE)
    assert (device.name, device.sms, device.clock, device.year) == ("example", 46, 1.725e9, None)
    assert (device.l2.capacity, device.l2.ways, device.l2.partitions) == (4 * 2**20, 16, 1)
    assert (device.dram.bandwidth, device.dram.latency, device.host_link.latency) == (448e9, 270e-9, 1.5e-6)
    assert device.precisions == ("fp32", "fp16")
    assert device.estimates == ("dram.latency",)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("extends: t4\nl3: {capacity: 256 MiB, bandwidth: 1 TB/s, latency: 200 ns}", "l3"),
        ("extends: t4\nl2: {ways: 4}", "l2.ways"),
        ("extends: epyc-7742\nwarp_size: 8", "warp_size"),
    ],
)
def test_a_figure_that_the_model_ignores_gets_a_note(load, text, key):
    with pytest.warns(InputNote, match=f"my card.yaml, line 2: {key} changes no prediction"):
        load(text)


def test_figures_that_count_get_no_note(load, recwarn):
    load("extends: t4\nl2: {capacity: 8 MiB}\nl3: null\npeer_link: null")
    load("extends: epyc-7742\nl3: {capacity: 512 MiB}")
    assert list(recwarn) == []


def test_device_is_a_value():
    device = load_device(str(EXAMPLE))
    assert load_device(device) is device
    assert len({device, load_device(EXAMPLE), pickle.loads(pickle.dumps(device))}) == 1
    assert Device.model_validate(device.model_dump()) == device
    with pytest.raises(ValidationError, match="frozen"):
        device.l2.capacity = 1


def test_what_is_neither_a_name_nor_a_path_is_bad_input():
    with pytest.raises(InputError, match="None is no device"):
        load_device(None)


def test_a_missing_precision_names_those_that_exist():
    with pytest.raises(InputError, match=r"t4 has no bf16\. Choose from fp64, fp32, fp16\."):
        load_device("t4").peak_flops("bf16")
    with pytest.raises(InputError, match="Unknown precision 'fp6'"):
        load_device("t4").peak_flops("fp6")


def test_extending_changes_only_what_is_given(load):
    parent = load_device("h100-sxm")
    child = load(
        "extends: h100-sxm\nl2: {bandwidth: 6 TB/s}\npower_limit: 500 W\npeak: {tf32: null}\n"
        "peer_link: null\nestimates: [power_limit]\nsources: my own notes"
    )
    assert (child.name, child.title, child.extends) == ("my card", "my card", "h100-sxm")
    before, after = ({key: value for key, value, _ in device.figures()} for device in (parent, child))
    assert {key: after.get(key) for key in before if before[key] != after.get(key)} == {
        "l2.bandwidth": 6e12,
        "power_limit": 500,
        "peak.tf32": None,
        "peer_link.bandwidth": None,
        "peer_link.latency": None,
    }
    assert set(parent.estimates) - set(child.estimates) == {"l2.bandwidth", "peer_link.latency"}
    assert set(child.estimates) - set(parent.estimates) == {"power_limit"}
    assert child.sources == ("my own notes", *parent.sources)
    assert load_device("h100-sxm").l2.bandwidth == before["l2.bandwidth"]


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text, "utf-8-sig"),
        (lambda text: text, "utf-16"),
        (lambda text: text.replace("\n", "\r\n"), "utf-8"),
        (lambda text: "---\n" + text.replace("\n", "  \n\n") + "...", "utf-8"),
        (lambda text: text.replace("sms: 46", 'sms: "046"').replace("gpu", "GPU"), "utf-8"),
    ],
)
def test_files_as_editors_save_them(load, change, encoding):
    assert load(change(EXAMPLE.read_text()), encoding) == load_device(EXAMPLE)


def test_text_that_yaml_would_take_for_a_number_stays_text(load):
    device = load("extends: t4\nname: 4090\ntitle: no")
    assert (device.name, device.title) == ("4090", "no")


def test_accents_give_one_name_however_they_are_stored(load):
    assert load("extends: t4\nname: cafe\N{COMBINING ACUTE ACCENT}").name == "café"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("smss: 4", "line 2: smss: unknown key. Did you mean sms?"),
        ("dram:\n  bandwith: 1 TB/s", "line 3: dram.bandwith: unknown key. Did you mean bandwidth?"),
        ("L2: {capacity: 4 MiB}", "L2: unknown key. Did you mean l2?"),
        ("l2.capacity: 4 MiB", "l2.capacity: nest this key"),
        ("dram: {bandwidth: 900}", "dram.bandwidth: '900' has no unit. Add one, as in '900 GB/s'."),
        ("dram: {bandwidth: 900 GB}", "dram.bandwidth: GB is a unit of size, not of bandwidth"),
        ("l2: {capacity: -4 MiB}", "l2.capacity: '-4 MiB' is negative"),
        ("l2: {capacity: 0 MiB}", "l2.capacity: '0 MiB' is out of range"),
        ("dram: {latency: 400 s}", "out of range. Give a time from 0.1 ns to 10 ms."),
        ("clock: .nan", "clock: '.nan' is not a number"),
        ("clock: [1 GHz]", "clock: needs one frequency"),
        ("clock:", "clock: has no value"),
        ("sms: -4", "sms: must be greater than or equal to 1, not '-4'"),
        ("sms: 4.5", "sms: must be a whole number"),
        ("sms: true", "sms: must be a whole number"),
        ("kind: tpu", "kind: must be 'gpu' or 'cpu', not 'tpu'"),
        ("l2: 4 MiB", "l2: needs indented keys"),
        ("l3: {capacity: 4 MiB}", "missing l3.bandwidth, l3.latency"),
        ("host_link: null", "a GPU needs host_link"),
        ("threads_per_sm: 1000", "multiple of warp_size"),
        ("sms: 4\nsms: 5", "line 3: sms: already given on line 2"),
        ("format: 2\nnew_key: 1", "newer memorywall; this one reads format 1"),
        ("format: one", "Write 'format: 1'"),
        ("estimates: [l2.bandwith]", "'l2.bandwith', which has no value here. Did you mean l2.bandwidth"),
        ("sources:\n  - Notes: page 3", "line 3: sources: each entry must be text. Put quotes"),
        ("name: ../up", "cannot label files"),
        ('title: "\\e[31m"', "title: needs 1 to 500 printable characters"),
        ("l2:\n\tways: 8", "line 3: YAML does not allow a tab"),
        ("sms:4\nyear: 2020", "put a plain space after each key's colon"),
        ("---\nsms: 4", "a second YAML document"),
        ("sms: !!python/object/apply:len [[1]]", "line 2: YAML tags are not read"),
        ("l1: &loop {capacity: *loop}", "an alias may stand only for a single value"),
        pytest.param("sms: " + "[" * 5000, "nested more than 8 deep", id="deep"),
        pytest.param("#" * 70_000, "past the limit of 64 KiB", id="large"),
    ],
)
def test_bad_files_name_the_place_and_the_mend(load, text, message):
    with pytest.raises(InputError, match=r"my card\.yaml.*" + re.escape(message)) as refusal:
        load("extends: t4\n" + text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no keys"),
        ("- t4", "holds no keys"),
        ("sms: 4", "missing peak.fp32, dram.capacity"),
        (
            "extends: h100",
            "line 1: extends: 'h100' is not in the catalogue. Did you mean h100-pcie or h100-sxm",
        ),
        ("extend: t4", "Did you mean extends"),
        ("extends: t4\0", "Save it as UTF-8"),
    ],
)
def test_files_that_are_no_device(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows(load, encoding):
    device = load("extends: t4\r\ntitle: Café\r\nhost_link: {latency: 2 µs}\r\n", encoding)
    assert (device.title, device.host_link.latency) == ("Café", 2e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("h100", "Did you mean h100-pcie or h100-sxm?"),
        ("h100-smx", "Did you mean h100-sxm"),
        ("NVIDIA GeForce RTX 4090", "Did you mean rtx-4090?"),
        ("a100", "Did you mean a100-pcie-40gb or a100-sxm-40gb or a100-sxm-80gb?"),
        ("zzz", "Choose from a100-pcie-40gb, "),
        ("", "Choose from"),
        ("missing.yaml", "missing.yaml does not exist"),
        (EXAMPLE.parent, "is a folder"),
    ],
)
def test_unknown_devices(given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_device(given)


def test_loading_a_device_imports_no_numerical_library():
    code = (
        "import sys, memorywall.hardware.catalogue as c; c.load_device('t4'); print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_manual_lists_the_catalogue_and_its_example_loads(load):
    page = (Path(__file__).parents[2] / "book" / "manual" / "devices.md").read_text(encoding="utf-8")
    assert [name for name in device_names() if f"`{name}`" not in page] == []
    assert [key for key in Device.model_fields if f"`{key}`" not in page] == []
    example = load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert (example.dram.bandwidth, example.dram.capacity) == (546e9, 48 * 2**30)

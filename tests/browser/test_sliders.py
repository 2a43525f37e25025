"""Works each slider, on whichever page it is, and compares its readings with the package and the records."""

import itertools
import re
from pathlib import Path

import pandas as pd
import pytest

from memorywall import decoding, load_device, vary
from memorywall.figures.sliders import SLIDERS
from memorywall.figures.style import with_card_names
from memorywall.simulate import daxpy
from memorywall.simulate.roofline import roofline

PREFIXES = {"n": 1e-9, "µ": 1e-6, "m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
ROUNDING = 0.006
RECORDS = Path(__file__).parents[2] / "data/measurements/h100-sxm/fine_tuning.csv"
H100 = load_device("h100-sxm")


class Slider:
    def __init__(self, root, name):
        self.root, self.controls = root, SLIDERS[name]()["controls"]

    def read(self, **choices):
        """Sets the controls, and returns the readings in SI units."""
        for name, value in choices.items():
            field = self.root.locator(f"[name={name}]")
            if isinstance(value, str):
                field.select_option(label=with_card_names(value))
            else:
                field.fill(str(self.controls[name]["values"].index(value)))
        names, texts = (self.root.locator(tag).all_text_contents() for tag in ("dt", "dd"))
        found = [re.fullmatch(r"([\d.,]+) ([nµmkMGTP]?).+", text).groups() for text in texts]
        values = [float(digits.replace(",", "")) * PREFIXES[prefix] for digits, prefix in found]
        return dict(zip(names, values, strict=True))

    @property
    def verdict(self):
        return self.root.locator(".verdict-line").inner_text()


@pytest.fixture
def slider(visit, book):
    opened = []

    def find(name, phone_width=None):
        files = [it for it in book.rglob("*.html") if f'data-name="{name}"' in it.read_text(encoding="utf-8")]
        assert files, f"no page has the slider {name}"
        page, faults = visit(files[0], phone_width)
        opened.append(faults)
        return Slider(page.locator(f".slider[data-name={name}]").first, name)

    yield find
    assert not any(opened), opened


def test_the_roofline_is_the_packages(slider):
    roof = slider("roofline")
    cards = H100, vary(H100, peak={"bf16": 2e14}), vary(H100, dram={"bandwidth": 8e12})
    assert roof.read()["Ridge point, I*"] == pytest.approx(roofline(H100, "bf16").ridge_per_byte, ROUNDING)
    for card, intensity in itertools.product(cards, (0.25, 96, 4096)):
        wanted = roofline(card, "bf16")
        found = roof.read(intensity=intensity, peak=wanted.peak_flops, bandwidth=wanted.bandwidth)
        assert found["Ridge point, I*"] == pytest.approx(wanted.ridge_per_byte, ROUNDING)
        assert found["Best rate, R"] == pytest.approx(
            wanted.attainable_flops(flops_per_byte=intensity), ROUNDING
        )
        assert roof.verdict.startswith("Memory-bound") == (intensity < wanted.ridge_per_byte)


def test_littles_law_is_the_packages(slider):
    law = slider("littles-law")
    assert law.read()["B × ℓ"] == pytest.approx(daxpy.bytes_in_flight(H100.dram), ROUNDING)
    slow = vary(H100, dram={"bandwidth": 8e12, "latency": 1e-6})
    for card, threads, unroll in itertools.product((H100, slow), (32, 2**15, 2**20), (1, 4)):
        found = law.read(
            threads=threads, unroll=unroll, bandwidth=card.dram.bandwidth, latency=card.dram.latency
        )
        # The package counts the loads, and a kernel's bandwidth counts its stores too.
        enough = (
            daxpy.threads_required(card.dram, unroll) * daxpy.DAXPY_LOADED_BYTES / daxpy.DAXPY_MOVED_BYTES
        )
        share = min(1, min(threads, daxpy.threads_available(card)) / enough)
        assert found["Terms meet at"] == pytest.approx(enough, ROUNDING)
        assert found["Achieved"] == pytest.approx(share * card.dram.bandwidth, ROUNDING)
        assert law.verdict.startswith("Latency-bound") == (share < 1)


@pytest.mark.parametrize(
    ("weights", "options"), [("bf16", {}), ("fp8", {"dtype": "fp8"}), ("4-bit", {"weight_bits": 4})]
)
def test_a_decode_step_has_the_packages_bytes_and_bounds_its_time(slider, weights, options):
    step = slider("decode-batch")
    for gpu, (batch, context) in itertools.product(("h100-sxm", "l4"), ((1, 1024), (64, 8192), (1024, 16))):
        found = step.read(gpu=gpu, weights=weights, batch=batch, context=context)
        wanted = decoding("llama-3.1-8b", gpu, batch=batch, context=context, **options)
        held = float(wanted["weight_bytes"] + wanted["kv_cache_bytes"])
        assert found["Memory held"] == pytest.approx(held, ROUNDING)
        assert step.verdict.startswith("Does not fit") != bool(wanted["fits"])
        card, table = load_device(gpu), 128_256 * 4096  # of embeddings, which a step does not read
        reading = float(wanted["weight_bytes"] - 2 * table) / card.dram.bandwidth
        flops = 2 * float(wanted["parameters"] - table) * batch
        matmuls = max(reading, flops / card.peak_flops(options.get("dtype", "bf16")))
        bound = matmuls + float(wanted["kv_cache_bytes"]) / card.dram.bandwidth
        assert found["Time of a step"] == pytest.approx(bound, ROUNDING)
        assert 1 < float(wanted["seconds"]) / found["Time of a step"] < 3
        assert found["Over the batch"] == pytest.approx(batch / found["Time of a step"], 2 * ROUNDING)


@pytest.mark.parametrize(
    ("program", "model", "recipe", "checkpointing", "batch", "context", "error"),
    [
        ("llama-3.1-8b-8bit", "Llama 3.1 8B", "8-bit AdamW", "Every layer", 1, 2048, 0.015),
        ("llama-3.2-3b-full", "Llama 3.2 3B", "All in bf16", "Off", 2, 2048, 0.015),
        ("llama-3.2-1b-master", "Llama 3.2 1B", "Mixed precision", "Off", 3, 1024, 0.05),
    ],
)
def test_a_training_steps_peak_is_the_measured_one(
    slider, program, model, recipe, checkpointing, batch, context, error
):
    """`train` needs PyTorch, so this goes to the records that `train` is held to."""
    choices = {"model": model, "recipe": recipe, "checkpointing": checkpointing}
    found = slider("training-memory").read(**choices, batch=batch, context=context)
    peak = found.pop("peak")
    assert peak == pytest.approx(pd.read_csv(RECORDS).set_index("program")["peak_bytes"][program], error)
    assert sum(found.values()) == pytest.approx(peak, 2 * ROUNDING)


@pytest.mark.parametrize("name", SLIDERS)
def test_on_a_phone_no_control_moves_from_end_to_end_and_the_plot_stays_whole(slider, name):
    root = slider(name, phone_width=360).root
    tops = set()
    for key in ("End", "Home"):
        for field in root.locator("input").all():
            field.press(key)
            tops.add(round(root.locator("form").bounding_box()["y"] - root.bounding_box()["y"]))
            assert not re.search(
                "NaN|undefined|Infinity", root.locator(".plot").inner_html() + root.inner_text()
            )
    assert len(tops) == 1

"""Works the explorer's controls, and compares what it shows with the dataset that the book offers."""

import itertools
import math
import random
import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pandas as pd
import pytest
import xarray as xr

from memorywall.compendium.dataset import open_dataset, read_table
from memorywall.figures.explorer import show_explorer
from memorywall.figures.style import with_card_names
from memorywall.hardware.catalogue import device_names, load_device

VIEWS = {
    "squares": ("Square matmul", ["n"]),
    "products": ("Matmul, M × N × K", ["m", "n", "k"]),
    "steps": ("GPT-2 step", ["model", "phase", "context"]),
    "models": ("Language model", []),
}
PREFIXES = {"n": 1e-9, "µ": 1e-6, "m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}


@pytest.fixture(scope="module")
def results(book):
    return open_dataset(next(book.glob("_downloads/*/memorywall.nc")))["explorer"]


@pytest.fixture
def page(visit, book):
    page, faults = visit(book / "explorer.html")
    yield page
    assert faults == []


def choose(page, view, **wishes):
    for name, value in {"view": VIEWS[view][0], **wishes}.items():
        label = value if isinstance(value, str) else f"{value:,.0f}"
        if name == "device":  # its memory follows its name
            offered = page.locator("#explorer-device option").all_text_contents()
            [label] = [
                it for it in offered if re.fullmatch(rf"{re.escape(with_card_names(label))}, [\d.]+ GiB", it)
            ]
        page.select_option(f"#explorer-{name}", label=label)


def show_case(page, view, row):
    choose(page, view, **{key: row[key] for key in ["device", "dtype", *VIEWS[view][1]]})


def assert_shows(text, value):
    if math.isnan(value):
        assert text == "–"
    elif text.endswith("iB"):
        assert float(text[:-4]) * {"M": 2**20, "G": 2**30}[text[-3]] == pytest.approx(value, rel=0.006)
    elif text.endswith("%"):
        assert float(text[:-1]) == pytest.approx(100 * value, abs=0.051)
    else:
        digits, prefix, units = re.fullmatch(r"([\d.,]+) ([nµmkMGTP]?) ?(s|B|FLOP/s|tokens/s)", text).groups()
        shown = float(digits.replace(",", "")) * PREFIXES[prefix]
        assert shown == pytest.approx(value, rel=0.006, abs={"B": 0.5, "s": 1e-12}.get(units, 0)), text


def cells(page, table):
    return page.eval_on_selector_all(
        f".explorer .{table} tbody tr",
        """rows => rows.map(row =>
            [row.dataset.quantity, ...[...row.querySelectorAll('.number')].map(it => it.innerText)])""",
    )


def assert_bars_add_up(page, bars, row):
    for name, simulated in bars:
        assert_shows(simulated, row[name])
    assert sum(row[name] for name, _ in bars) == pytest.approx(row["seconds"])
    widths = page.eval_on_selector_all(
        ".limits .track div", "all => all.map(it => parseFloat(it.style.width))"
    )
    assert sum(widths) == pytest.approx(100, abs=0.2)
    assert bars[widths.index(max(widths))][0] == f"{row['bound_by']}_bound"
    assert page.inner_text(".explorer .bound") == row["bound_by"]


def test_a_language_model_is_shown_on_every_gpu_of_the_catalogue(page, results):
    table, case = read_table(results, "models"), ["model", "weights", "batch", "context"]
    gpus = {it for it in device_names() if load_device(it).kind == "gpu"}
    for row in table.groupby("fits").sample(5, random_state=0).to_dict("records"):
        choose(page, "models", model=row["model"], device=row["gpu"], **{key: row[key] for key in case[1:]})
        answer = page.inner_text(".explorer .answer")
        assert ("It fits" in answer) == row["fits"] and f"{row['arithmetic']} arithmetic" in answer
        for name, simulated in cells(page, "numbers"):
            assert_shows(simulated, row[name])
        if row["fits"]:
            assert_bars_add_up(page, cells(page, "limits"), row)
        shown = dict(
            page.eval_on_selector_all(
                ".cards tbody tr", "rows => rows.map(it => [it.dataset.gpu, it.lastChild.innerText])"
            )
        )
        assert shown.keys() >= gpus
        for other in table.merge(pd.DataFrame([row])[case]).itertuples():
            if other.fits:
                assert_shows(f"{shown[other.gpu]} tokens/s", other.rate)
            else:
                assert shown[other.gpu] == "does not fit"


def test_the_address_keeps_the_choices_through_a_reload_and_back(page):
    first = page.inner_text(".explorer .answer")
    page.click(".cards button:text-is('Jetson Orin Nano 8 GB')")
    page.select_option("#explorer-weights", label="4-bit")
    chosen = page.inner_text(".explorer .answer")
    assert "Jetson Orin Nano 8 GB, with 4-bit" in chosen
    page.reload()
    assert page.inner_text(".explorer .answer") == chosen
    page.go_back(), page.go_back()
    page.wait_for_function("first => document.querySelector('.answer').innerText === first", arg=first)


def test_a_kind_of_work_keeps_its_choices_while_another_is_shown(page):
    choose(page, "models", model="gpt-oss-20b", weights="4-bit", device="jetson-agx-orin-64gb")
    chosen = page.inner_text(".explorer .answer")
    choose(page, "squares")
    choose(page, "models")
    assert page.inner_text(".explorer .answer") == chosen


def test_a_model_that_does_not_fit_gets_only_advice_that_helps(page):
    case = {"model": "llama-3.2-3b", "device": "jetson-orin-nano-8gb", "batch": 1, "context": 512}
    choose(page, "models", **case, weights="16-bit")
    assert page.inner_text(".explorer .trust").startswith("It would fit with weights of fewer bits. ")
    choose(page, "models", model="qwen3-32b", weights="4-bit")
    assert page.inner_text(".explorer .trust").startswith("No choice here makes it fit")


def test_a_matmul_is_compared_on_every_gpu_even_one_without_the_precision(page):
    choose(page, "products", device="rtx-4090", dtype="bf16")
    names = page.locator(".cards button").all_inner_texts()
    assert set(names) >= {with_card_names(it) for it in device_names() if load_device(it).kind == "gpu"}
    assert "15 GiB, in fp16" in page.inner_text(".cards [data-gpu=t4]")
    assert "cuBLAS" in page.inner_text(".explorer .software")
    page.click(".cards [data-gpu=t4] button")
    assert page.locator(".cards button").all_inner_texts() == names


def test_what_it_needs_and_what_is_usable_never_look_alike(page, results):
    rows = read_table(results, "models").merge(read_table(results, "gpus"), on="device")
    closest = rows.loc[(rows["footprint_bytes"] / rows["usable_bytes"] - 1).abs().idxmin()]
    choose(page, "models", **closest[["model", "device", "weights", "batch", "context"]])
    needed, usable = map(float, re.findall(r"([\d.]+) GiB", page.inner_text(".explorer .answer")))
    assert needed != usable and (needed < usable) == closest["fits"]
    assert "PyTorch" in page.inner_text(".explorer .software")


@pytest.mark.parametrize("view", ["models", "squares"])
def test_on_a_phone_a_tapped_gpu_stays_under_the_finger_with_its_answer_in_view(visit, book, view):
    page, faults = visit(book / "explorer.html", phone_width=390)
    choose(page, view)
    for gpu in ("jetson-orin-nano-8gb", "t4", "rtx-4090", "h100-sxm"):
        row = page.locator(f".cards [data-gpu={gpu}]")
        row.evaluate("it => it.scrollIntoView({ block: 'center', behavior: 'instant' })")
        before = row.bounding_box()
        page.mouse.click(before["x"] + 30, before["y"] + 12)
        # The theme's own scripts answer a scroll in the next frame.
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert row.bounding_box() == pytest.approx(before, abs=1.5)
        brief = page.locator(".explorer .brief")
        assert brief.inner_text().startswith(with_card_names(gpu)) and 0 < brief.bounding_box()["y"] < 680
    assert faults == []


def test_a_choice_is_never_changed_in_silence(page):
    choose(page, "steps", device="t4", dtype="fp16")
    choose(page, "steps", device="h100-sxm")
    assert "in fp16" in page.inner_text(".explorer .answer") and page.is_hidden(".explorer .notice")
    page.select_option("#explorer-dtype", label="bf16")
    choose(page, "steps", device="t4")
    assert page.inner_text(".explorer .notice").startswith("Precision bf16 is not offered")
    assert "in fp16" in page.inner_text(".explorer .answer")


@pytest.mark.parametrize("width", [390, 1280])
def test_no_label_of_the_chart_is_clipped(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    choose(page, "steps", device="h100-sxm", model="gpt2", phase="prefill")
    for view, chart in itertools.product(("steps", "squares"), ("Rate", "Time", "Read from DRAM")):
        choose(page, view, chart=chart)
        frame = page.locator(".explorer svg").bounding_box()
        for label in page.locator(".explorer svg text").all():
            box = label.bounding_box()
            assert frame["x"] <= box["x"] and box["x"] + box["width"] <= frame["x"] + frame["width"]


def test_the_page_and_all_that_it_loads_is_under_3_mb(visit, book):
    page, _ = visit(book / "explorer.html")
    loaded = set()
    page.on("requestfinished", lambda request: loaded.add(url2pathname(urlsplit(request.url).path)))
    page.reload(wait_until="networkidle")
    assert 5e5 < sum(Path(it).stat().st_size for it in loaded if Path(it).is_file()) < 3e6
    assert page.locator(
        "svg.fa-bars, svg.fa-list, svg.fa-circle-half-stroke"
    ).count()  # the icons in use are kept
    assert not page.locator("svg:has(g.missing)").count()


@pytest.mark.parametrize("view", list(VIEWS)[:3])
def test_it_shows_the_datasets_values(page, results, view):
    rows = read_table(results, view).to_dict("records")
    measured = [row for row in rows if not math.isnan(row["measured_seconds"] + row["measured_l2_bytes"])]
    assert measured
    draw = random.Random(0)
    for row in [rows[0], rows[-1], *draw.sample(rows, 5), *draw.choices(measured, k=3)]:
        show_case(page, view, row)
        numbers, limits = cells(page, "numbers"), cells(page, "limits")
        assert len(numbers) == 6
        for name, simulated, recorded in numbers:
            assert_shows(simulated, row[name])
            assert_shows(recorded, row[f"measured_{name}"])
        assert_bars_add_up(page, limits, row)
        assert row["dtype"] in page.inner_text(".explorer .answer")
        assert ("does not fit" in page.inner_text(".explorer .answer")) == (not row["fits"])
        trust = page.inner_text(".explorer .trust")
        if math.isnan(row["expected_error"]):
            assert trust.startswith("Not validated")
        else:
            assert_shows(re.search(r"[\d.]+%", trust)[0], row["expected_error"])
        if not math.isnan(row["measured_seconds"]):
            assert ("No fit has seen" in trust) == (row["split"] == "held out")


@pytest.mark.parametrize(("label", "column"), [("Rate", "rate"), ("Read from DRAM", "dram_read_bytes")])
def test_the_chart_draws_the_chosen_series_to_scale_with_a_dot_for_each_record(page, results, label, column):
    table = read_table(results, "squares").query("dtype == 'fp32'")
    own = table[table["device"] == "h100-sxm"].reset_index()
    choose(page, "squares", device="h100-sxm", dtype="fp32", n=own["n"][2], chart=label)
    assert page.locator(".explorer .series").count() == len(
        set(table["device"]) & {*results["device"].values}
    )
    assert page.locator(".explorer .chosen circle").count() == own[f"measured_{column}"].count() > 0
    points = page.eval_on_selector(".chosen polyline", "it => [...it.points].map(it => [it.x, it.y])")
    ring = page.eval_on_selector("circle.ring", "it => [it.cx.baseVal.value, it.cy.baseVal.value]")
    assert ring == pytest.approx(points[2])
    # Read each point off the axis, as a reader would.
    ticks = page.eval_on_selector_all(
        ".explorer .tick", "all => all.map(it => [it.textContent, +it.getAttribute('y')])"
    )
    (low, bottom), (high, top) = (
        (float(text.split()[0]) * PREFIXES[re.search(r" (\w?)(B|FLOP/s)", text)[1]], y)
        for text, y in ticks[:2]
    )
    read = [low * (high / low) ** ((y - bottom) / (top - bottom)) for _, y in points]
    assert read == pytest.approx(own[column].tolist(), rel=0.01)


def test_the_keyboard_reaches_each_control_and_keeps_its_place(page):
    choose(page, "squares")
    page.focus("#explorer-view")
    for name in ("device", "dtype", "n"):
        page.keyboard.press("Tab")
        assert page.evaluate("document.activeElement.name") == name
    before = page.inner_text(".explorer .answer")
    page.keyboard.press("ArrowUp")
    assert page.inner_text(".explorer .answer") != before
    assert page.evaluate("document.activeElement.name") == "n"


def test_only_the_precisions_of_the_chosen_gpu_are_offered(page, results):
    for device, rows in read_table(results, "squares").groupby("device"):
        choose(page, "squares", device=device)
        assert page.locator("#explorer-dtype option").all_inner_texts() == list(rows["dtype"].unique())


def test_a_devices_name_stays_text(visit, book, results, tmp_path):
    name = r"""</script><!-- <b id="mine">"Zoë's" \(x\) & $y$"""
    groups = {}
    for key, table in results.children.items():
        groups[key] = columns = table.to_dataset(inherit=False)
        if "row_device" in columns.coords:
            renamed = columns["row_device"].str.replace("h100-sxm", name, regex=False)
            groups[key] = columns.assign_coords(row_device=renamed)
    groups["/"] = results.dataset.assign_coords(device=[name, *results["device"].values[1:]])
    data = re.search("<script.*</script>", show_explorer(xr.DataTree.from_dict(groups)).data)[0]
    sound = (book / "explorer.html").read_text(encoding="utf-8")
    shutil.copytree(book / "_static", tmp_path / "_static")
    shutil.copy(book / "searchindex.js", tmp_path)
    renamed = re.sub('<script type="application/json">.*?</script>', lambda _: data, sound)
    (tmp_path / "explorer.html").write_text(renamed, encoding="utf-8")
    page, faults = visit(tmp_path / "explorer.html")
    choose(page, "squares", device=name)
    assert name in page.inner_text(".explorer .answer")
    assert name in page.locator(".explorer .legend li").all_text_contents()
    assert (faults, page.locator("#mine").count()) == ([], 0)

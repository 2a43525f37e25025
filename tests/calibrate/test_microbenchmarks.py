import json
from dataclasses import astuple

import pytest

from memorywall.calibrate.microbenchmarks import read_microbenchmarks
from memorywall.hardware.catalogue import load_device
from memorywall.records.kinds import FORMAT, KINDS
from memorywall.simulate.daxpy import DramTiming

H100 = load_device("h100-sxm")
KIB, MIB, GIB = 2**10, 2**20, 2**30


def record(folder, kind, rows):
    (folder / f"{kind}.json").write_text(json.dumps({"format": FORMAT, "kind": kind, "suite": kind}))
    lines = [",".join(map(str, row)) for row in [KINDS[kind].columns, *rows]]
    (folder / f"{kind}.csv").write_text("\n".join(lines))


def chase(footprint, seconds):
    return footprint, seconds, seconds * 2e9, 0.8 * seconds, seconds, 1.2 * seconds, 2 * seconds


def test_without_records_everything_is_none_and_the_catalogue_stands_in(tmp_path):
    measured = read_microbenchmarks(tmp_path / "missing", H100)
    assert set(astuple(measured)) == {None}
    assert measured.dram_timing(H100) == DramTiming.published(H100)


def test_plateaus_leave_out_the_slopes_between_levels(tmp_path):
    steps = {16 * KIB: 2e-8, 256 * KIB: 7e-8, 4 * MIB: 1e-7, 40 * MIB: 2e-7, 64 * MIB: 3e-7, GIB: 4e-7}
    record(tmp_path, "latency", [chase(*step) for step in steps.items()])
    rates = {32 * KIB: 30e12, 256 * KIB: 9e12, 8 * MIB: 6e12, 64 * MIB: 4e12, GIB: 3e12}
    reads = [("read", footprint, rate, 1) for footprint, rate in rates.items()]
    record(tmp_path, "bandwidth", [*reads, ("copy", 8 * MIB, 5e12, 1), ("copy", GIB, 2.5e12, 1)])
    measured = read_microbenchmarks(tmp_path, H100)
    assert (measured.l1_latency, measured.l2_latency, measured.dram_latency) == pytest.approx(
        (2e-8, 1e-7, 4e-7)
    )
    assert (measured.l1_bandwidth, measured.l2_bandwidth, measured.dram_bandwidth) == (30e12, 6e12, 3e12)
    assert measured.clock == pytest.approx(2e9)
    assert measured.dram_timing(H100).bandwidth == measured.copy_bandwidth == 2.5e12
    assert dict(measured.dram_latency_spread)[0.9] == pytest.approx(4.8e-7)
    assert measured.graph_launch is measured.pinned_to_device is None


def test_a_sweep_that_stops_short_of_dram_says_nothing_of_it(tmp_path):
    record(tmp_path, "latency", [chase(16 * KIB, 2e-8), chase(64 * MIB, 3e-7)])
    measured = read_microbenchmarks(tmp_path, H100)
    assert measured.l1_latency == pytest.approx(2e-8)
    assert measured.l2_latency is measured.dram_latency is measured.dram_latency_spread is None


def test_launches_and_links(tmp_path):
    graphs = [("graph", 1, 1e-6), ("graph", 1000, 2e-6), ("graph", 5000, 4e-6)]
    record(tmp_path, "launch", [*graphs, ("stream", 1, 3e-6), ("synchronized", 1, 9e-6)])
    small = [("pinned", "to_device", 4, 8e-6), ("pinned", "to_device", MIB, 1.0)]
    record(
        tmp_path, "link", [*small, ("pinned", "to_device", 10**8, 2e-3), ("pageable", "both", 10**8, 2e-2)]
    )
    measured = read_microbenchmarks(tmp_path, H100)
    launches = (
        measured.graph_launch,
        measured.stream_launch,
        measured.synchronized_launch,
        measured.block_launch,
    )
    assert launches == pytest.approx((1e-6, 3e-6, 9e-6, 5e-10))
    links = (measured.link_latency, measured.pinned_to_device, measured.pageable_both)
    assert links == pytest.approx((8e-6, 50e9, 5e9))
    assert measured.pinned_to_host is None

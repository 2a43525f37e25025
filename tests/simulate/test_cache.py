from collections import Counter, defaultdict
from itertools import starmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memorywall._base.errors import InputError
from memorywall.hardware.catalogue import device_names, load_device
from memorywall.simulate.exact.cache import Cache, CacheSimulator, Counts

KIB, MIB = 2**10, 2**20
seeded = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def reference(cache, addresses, writes):
    """Misses and dirty sectors evicted. A set is {line: {sector: dirty}}, oldest line first."""
    sets, misses, evicted = defaultdict(dict), 0, 0
    for address, write in zip(addresses, writes, strict=True):
        line, sector = address // cache.line_bytes, address // cache.sector_bytes
        lines = sets[line % cache.sets]
        sectors = lines[line] = lines.pop(line, {})
        misses += sector not in sectors
        sectors[sector] = write or sectors.get(sector, False)
        if len(lines) > cache.ways:
            evicted += sum(lines.pop(next(iter(lines))).values())
    return misses, evicted


def hierarchy_reference(simulator, trace):
    """The same, with L1s, partitions and hashing. Gives the trace's counts, and those of a flush after it."""
    l1, l2, partitions = simulator.l1, simulator.l2, simulator.partitions
    sets, seen = defaultdict(dict), Counter()

    def place(cache, address):
        line = address // cache.line_bytes
        rotation = (line // cache.sets * 0x9E3779B97F4A7C15 % 2**64) >> 32 if cache.hashed else 0
        return (line + rotation) % cache.sets, line

    def missed(cache, key, line, sector, dirty=False):
        sectors = sets[key][line] = sets[key].pop(line, {})
        miss = sector not in sectors
        sectors[sector] = dirty or sectors.get(sector, False)
        if len(sets[key]) > cache.ways:
            seen["dram_write_bytes"] += l2.sector_bytes * sum(sets[key].pop(next(iter(sets[key]))).values())
        return miss

    for address, write, sm in trace:
        sector, kind = address // l2.sector_bytes, "write" if write else "read"
        if l1:
            index, line = place(l1, address)
            hit = sector in sets["l1", sm, index].get(line, {})
            if hit or not write:
                missed(l1, ("l1", sm, index), line, sector)
            seen.update({f"l1_{kind}s": 1, f"l1_{kind}_misses": int(not hit)})
            if hit and not write:
                continue
        index, line = place(l2, address)
        rank, home = divmod(index, partitions)
        asked = home if write else sm % partitions
        miss = missed(l2, (asked, rank), line, sector, write)
        seen.update({f"l2_{kind}s": 1, f"l2_{kind}_misses": int(miss)})
        if write:
            for lines in (sets[other, rank] for other in range(partitions) if other != home):
                lines.get(line, {}).pop(sector, None)
                if lines.get(line) == {}:
                    del lines[line]
        elif miss and (asked == home or missed(l2, (home, rank), line, sector)):
            seen["dram_read_bytes"] += l2.sector_bytes
    dirty = sum(sum(sectors.values()) for lines in sets.values() for sectors in lines.values())
    return Counts(**seen), Counts(dram_write_bytes=dirty * l2.sector_bytes)


@st.composite
def caches(draw, sector, partitions=1, may_hash=False):
    sets, ways = partitions * draw(st.integers(1, 5)), draw(st.sampled_from([1, 3, 16, 33]))
    line = sector * draw(st.sampled_from([1, 2, 4, 32]))
    return Cache(sets * ways * line, ways, line, sector, may_hash and draw(st.booleans()))


@st.composite
def traces(draw, cache, sms=1):
    """Accesses that crowd a span near the cache's size, at both ends of the address space."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    span, written = cache.capacity * draw(st.sampled_from([1, 2, 4])), draw(st.sampled_from([0, 0.3, 0.7]))
    bases = draw(st.lists(st.sampled_from([0, 2**32, 2**63, 2**64 - span]), min_size=1, max_size=2))
    pool = [bases[i % len(bases)] + offset for i, offset in enumerate(rng.integers(span, size=80).tolist())]
    picks = zip(rng.integers(80, size=400), rng.random(400), rng.integers(sms, size=400), strict=True)
    return [(pool[pick], bool(chance < written), int(sm)) for pick, chance, sm in picks]


@seeded
@given(st.data(), st.sampled_from([1, 32, 64]))
def test_one_cache_matches_the_short_reference(data, sector):
    cache = data.draw(caches(sector))
    addresses, writes, _ = zip(*data.draw(traces(cache)), strict=True)
    counts = CacheSimulator(cache).run(addresses, writes)
    assert (counts.l2_miss_sectors, counts.dram_write_bytes // sector) == reference(cache, addresses, writes)
    assert counts.dram_read_bytes == sector * counts.l2_read_misses


@seeded
@given(st.data(), st.sampled_from([1, 32]), st.integers(1, 4), st.integers(1, 3), st.integers(1, 399))
def test_a_hierarchy_matches_its_reference_however_the_trace_is_cut(data, sector, sms, partitions, cut):
    l2, l1 = data.draw(caches(sector, partitions, True)), data.draw(st.none() | caches(sector, 1, True))
    simulator, trace = CacheSimulator(l2, l1, sms, partitions), data.draw(traces(l2, sms))
    expected = hierarchy_reference(simulator, trace)
    for _ in range(2):  # a flush leaves it as new
        first, second = starmap(
            simulator.run, (zip(*part, strict=True) for part in (trace[:cut], trace[cut:]))
        )
        assert (first + second, simulator.flush()) == expected


def test_cold_axpy_misses_two_requests_in_three_and_writes_back_late():
    x = np.arange(0, MIB, 32)
    simulator = CacheSimulator.for_device("h100-sxm")
    addresses = np.column_stack([x, x + MIB, x + MIB]).ravel()
    counts = simulator.run(addresses, np.tile([False, False, True], len(x)), np.repeat(x // 4096 % 132, 3))
    assert counts.l2_miss_ratio == 2 / 3
    assert (counts.dram_read_bytes, counts.dram_write_bytes) == (2 * MIB, 0)
    assert simulator.flush().dram_write_bytes == MIB


def test_a_far_read_misses_near_but_not_in_dram_and_a_write_voids_its_copy():
    simulator = CacheSimulator(Cache(64 * KIB), sms=2, partitions=2)
    assert simulator.run([0], sm=0) == Counts(l2_reads=1, l2_read_misses=1, dram_read_bytes=32)
    assert simulator.run([0, 0], sm=1) == Counts(l2_reads=2, l2_read_misses=1)
    assert simulator.run([0], writes=True, sm=1) == Counts(l2_writes=1)
    assert simulator.run([0], sm=1) == Counts(l2_reads=1, l2_read_misses=1)


@pytest.mark.parametrize(("kibibytes", "fits"), [(32, True), (40, False)])
def test_data_that_both_partitions_read_sees_half_the_capacity(kibibytes, fits):
    simulator = CacheSimulator(Cache(64 * KIB), sms=2, partitions=2)
    addresses = np.arange(0, kibibytes * KIB, 32).repeat(2)
    _, again = (simulator.run(addresses, sm=np.arange(len(addresses)) % 2) for _ in range(2))
    assert again.dram_read_bytes == (0 if fits else kibibytes * KIB)


def test_hashing_scatters_a_stride_and_still_holds_a_full_contiguous_range():
    def misses_on_reuse(addresses, hashed):
        simulator = CacheSimulator(Cache(MIB, hashed=hashed))
        simulator.run(addresses)
        return simulator.run(addresses).l2_read_misses

    column = np.arange(1000) * 64 * KIB
    assert (misses_on_reuse(column, False), misses_on_reuse(column, True)) == (1000, 0)
    assert misses_on_reuse(np.arange(0, MIB, 32), True) == 0


def test_each_sm_has_its_own_l1_which_can_be_flushed_alone():
    simulator = CacheSimulator(Cache(MIB), Cache(8 * KIB), sms=2)
    assert simulator.run([0, 0, 0], sm=[0, 1, 0]).l1_read_misses == 2
    simulator.flush_l1()
    assert simulator.run([0]) == Counts(l1_reads=1, l1_read_misses=1, l2_reads=1)


def test_every_catalogue_gpu_keeps_its_capacities():
    for device in filter(lambda device: device.kind == "gpu", map(load_device, device_names())):
        simulator = CacheSimulator.for_device(device)
        assert (simulator.l1.capacity, simulator.l2.capacity) == (device.l1.capacity, device.l2.capacity)
        assert (simulator.sms, simulator.partitions) == (device.sms, device.l2.partitions)
    assert CacheSimulator.for_device("t4", l1=False).run([0, 0]).l2_reads == 2


@pytest.mark.parametrize("form", [list, np.uint8, np.int32, ">i8", lambda a: np.repeat(a, 2)[::2]])
def test_any_integer_sequence_is_a_trace(form):
    addresses = np.array([0, 31, 32, 200], form) if isinstance(form, str) else form([0, 31, 32, 200])
    assert CacheSimulator(Cache(MIB)).run(addresses, [0, 0, 1, 0]).dram_read_bytes == 64


def test_an_empty_trace_counts_nothing():
    counts = CacheSimulator(Cache(MIB)).run([], [], [])
    assert counts == Counts()
    assert np.isnan(counts.l2_miss_ratio)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.array([0.0, 32.0]),), "addresses holds float64"),
        (([0, 1.5],), "addresses holds float64"),
        (([True, False],), "addresses holds bool"),
        ((["0x20"],), "Give integers"),
        ((np.array([0, -32]),), r"addresses\[1\] is -32"),
        (([0, 2**64],), r"addresses\[1\]"),
        (([[0], [32]],), "flat sequence"),
        (([[0], [32, 64]],), "flat sequence"),
        ((64,), "flat sequence"),
        (([0, 32], [True]), r"writes has the shape \(1,\), for 2 addresses"),
        (([0, 32], [0, 2]), r"writes\[1\] is 2"),
        (([0, 32], False, [0, 4]), r"sm\[1\] is 4. Give values from 0 to 3"),
    ],
)
def test_a_bad_trace_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        CacheSimulator(Cache(MIB), sms=4).run(*arguments)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Cache(5000), "multiple of ways × line_bytes, which is 2,048"),
        (lambda: Cache("1 MiB"), "capacity is '1 MiB'"),
        (lambda: Cache(MIB, ways=0), "ways is 0"),
        (lambda: Cache(MIB, line_bytes=96), "powers of two"),
        (lambda: Cache(MIB, sector_bytes=2), "1 to 32 sectors"),
        (lambda: CacheSimulator(Cache(MIB), partitions=3), "512 sets"),
        (lambda: CacheSimulator(Cache(MIB), Cache(8 * KIB, sector_bytes=64)), "same sector_bytes"),
        (lambda: CacheSimulator(Cache(2**40)), "past the limit"),
        (lambda: CacheSimulator.for_device("xeon-8280"), "is a CPU"),
    ],
)
def test_a_bad_geometry_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()

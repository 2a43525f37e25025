"""The fast route: which loads of a tiled matmul reach DRAM, simulated a wave of tiles at a time.

The blocks of a wave go through k together, so a panel (the rows of A or columns of B that one cluster
needs) is fetched once for all of them. It is still in L2 for a later wave if the distinct bytes touched
in between would fit: the LRU stack distance, at the granularity of panels.
"""

import math
from typing import NamedTuple

import numpy as np

from memorywall._base.compiling.formulas import full_parts, parts
from memorywall._base.compiling.routines import Floats, Ints, Routine, packed, read, table_of

# Past this many clusters, the rest of a kernel is taken to repeat the part that was simulated.
_MOST_CLUSTERS = 2**19
# Lags between blocks vary widely: this is the width of their distribution, in log size.
_LAG_SPREAD = 1.2


def survival(distance: float, capacity: float, softness: float) -> float:
    """Returns the chance that a line outlives `distance` bytes. Sets fill unevenly, so the edge is soft."""
    if distance <= 0:
        return 1.0
    return 0.5 * math.erfc(math.log(distance / capacity) / softness)


class WalkFigures(NamedTuple):
    """These figures describe a walk over a grid of clusters.

    Operand 0 has a panel for each place on the fast axis, and operand 1 for each on the slow axis.
    """

    panel_bytes_0: float
    panel_bytes_1: float
    slices_per_line_0: float
    slices_per_line_1: float
    stored_bytes: float
    side_run: float  # consecutive clusters on one side of a partitioned L2; infinite for another
    drift: float
    early_drift: float
    capacity: float
    softness: float
    one_side_weight: float
    both_sides_weight: float


def walk_waves(fast: int, slow: int, band: int, slices: int, wave_size: int, walk: WalkFigures) -> np.ndarray:
    """Walks a `fast` × `slow` grid of clusters, `slices` times over, in bands along the fast axis.

    Returns, per operand, as multiples of its size: [DRAM reads, L2 misses, the share held on both sides].
    """
    total = min(fast * slow * slices, _MOST_CLUSTERS)
    used_slices = (total - 1) // (fast * slow) + 1
    # Each row of the routine's tables has room for all panels, all waves, and the panels of one wave.
    width = max((min(fast, total) + min(slow, total)) * used_slices, total // wave_size + 1)
    width, out = max(width, 2 * min(wave_size, total)), np.zeros((2, 3))
    tables = np.zeros((6, width), np.int64), np.zeros((4, width))
    _walk(fast, slow, band, slices, wave_size, total, packed(walk), width, *tables, out)
    return out


@Routine
def _walk(
    fast: int,
    slow: int,
    band: int,
    slices: int,
    wave_size: int,
    total: int,
    figures: Floats,
    width: int,
    room_for_counts: Ints,
    room_for_sizes: Floats,
    answer: Floats,
) -> None:
    walk, out = read(WalkFigures, figures, 0, 1), table_of(answer, 2, 3)
    side_run, capacity, one_side_weight = walk.side_run, walk.capacity, walk.one_side_weight
    per_slice = fast * slow
    used_slices, waves = (total - 1) // per_slice + 1, (total - 1) // wave_size + 1
    counts = (min(fast, total), min(slow, total))
    offset = counts[0] * used_slices
    panels = offset + counts[1] * used_slices
    whole, sizes = table_of(room_for_counts, 6, width), table_of(room_for_sizes, 4, width)
    last_wave, seen_wave, first_place, last_place = whole[0], whole[1], whole[2], whole[3]
    sharers, members, on_both, both = whole[4], whole[5], sizes[0], sizes[1]
    # Per wave: the weighted bytes that it touched, and those that no later wave has touched since.
    touched, untouched_since = sizes[2], sizes[3]
    for panel in range(panels):
        last_wave[panel] = seen_wave[panel] = -1
    partitioned = math.isfinite(side_run)
    extra_weight = walk.both_sides_weight - one_side_weight
    for wave in range(waves):
        size = min(wave_size, total - wave * wave_size)
        member_count = 0
        for place in range(size):
            piece, tile = _divided(wave * wave_size + place, per_slice)
            which_band, within = _divided(tile, band * slow)
            across, along = _divided(within, min(band, fast - which_band * band))
            first = int(full_parts(piece, walk.slices_per_line_0)) * counts[0] + which_band * band + along
            second = offset + int(full_parts(piece, walk.slices_per_line_1)) * counts[1] + across
            for operand in range(2):
                panel = second if operand else first
                if seen_wave[panel] != wave:
                    seen_wave[panel], first_place[panel], sharers[panel] = wave, place, 0
                    members[member_count] = panel
                    member_count += 1
                last_place[panel] = place
                sharers[panel] += 1
        fresh = size * walk.stored_bytes
        for i in range(member_count):
            panel = members[i]
            # Neighbours mostly run on the same side. Blocks far apart fall on either at random.
            both[i] = min(
                (last_place[panel] - first_place[panel]) / side_run, 1 - 0.5 ** (sharers[panel] - 1.0)
            )
            fresh += _panel_bytes(walk, panel >= offset) * (one_side_weight + extra_weight * both[i])
        touched[wave] = untouched_since[wave] = fresh
        # A panel that comes round again takes its bytes out of the wave that touched it before.
        for i in range(member_count):
            panel = members[i]
            if last_wave[panel] >= 0:
                weight = one_side_weight + extra_weight * on_both[panel]
                untouched_since[last_wave[panel]] -= 0.5 * _panel_bytes(walk, panel >= offset) * weight
        for i in range(member_count):
            panel = members[i]
            operand, before = int(panel >= offset), last_wave[panel]
            kept = 0.0
            if before >= 0:
                # On average, half of this wave and half of the earlier one lie between the two touches.
                distance = 0.5 * (fresh + touched[before])
                if before < wave - 1:
                    distance = 0.5 * (fresh + untouched_since[before])
                    for back in range(1, wave - before):
                        distance += max(untouched_since[wave - back], 0.0)
                        if distance > 8 * capacity:
                            break
                kept = survival(distance, capacity, walk.softness)
            # After the first wave, blocks start at different times, and a late sharer may find the line gone.
            lag = walk.drift * (wave + walk.early_drift) / (wave + 1) * fresh
            gap = (last_place[panel] - first_place[panel]) / wave_size / max(sharers[panel] - 1, 1)
            again = (sharers[panel] - 1) * (1 - survival(lag * math.sqrt(gap), capacity, _LAG_SPREAD))
            reads = 1 - kept + again
            far_copies = 0.0
            if partitioned:
                # Half of what a new side asks for has its home there already.
                new_sides = (1 + both[i]) * (1 - on_both[panel]) / 2
                far_copies = 0.5 * ((1 - kept + again) * both[i] + kept * new_sides)
            out[operand, 0] += reads
            out[operand, 1] += reads + far_copies
        for i in range(member_count):
            panel = members[i]
            held = both[i]
            if last_wave[panel] >= 0:
                weight = one_side_weight + extra_weight * on_both[panel]
                untouched_since[last_wave[panel]] -= 0.5 * _panel_bytes(walk, panel >= offset) * weight
                if partitioned and last_wave[panel] == wave - 1 and fresh < capacity:
                    held = 1 - (1 - on_both[panel]) * (1 - both[i]) / 2
            on_both[panel], last_wave[panel] = held, wave
    seen_0 = seen_1 = 0
    for panel in range(panels):
        out[int(panel >= offset), 2] += on_both[panel]
        seen_0 += last_wave[panel] >= 0 and panel < offset
        seen_1 += last_wave[panel] >= 0 and panel >= offset
    # Reads per cluster carry over to the clusters that were not simulated.
    scale = per_slice * slices / total
    _scale(out[0], scale / (fast * parts(slices, walk.slices_per_line_0)), seen_0)
    _scale(out[1], scale / (slow * parts(slices, walk.slices_per_line_1)), seen_1)


def _divided(whole: int, part: int) -> tuple[int, int]:
    """Does what `divmod` does, but never raises."""
    quotient = int(full_parts(whole, part))
    return quotient, whole - quotient * part


def _panel_bytes(walk: WalkFigures, of_second: bool) -> float:
    return walk.panel_bytes_1 if of_second else walk.panel_bytes_0


def _scale(sums: np.ndarray, scale: float, panels: int) -> None:
    sums[0], sums[1], sums[2] = max(sums[0] * scale, 1.0), max(sums[1] * scale, 1.0), sums[2] / panels

"""Notices when a step's calls differ from the profiled ones. It reads no clock, so none must wait."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import mean

from memorywall.plan.training.parts import Mode
from memorywall.plan.training.profile import Stage

_WINDOW, _MORE_FALLBACKS = 16, 0.25  # in calls, and as a share of their stages
_MOST_SKIPS = 8  # calls in a row without a backward pass, after which that is the rule


class TrainingHistory:
    """Remembers every weight that was trainable, and the most backward passes of each block in one call."""

    def __init__(self) -> None:
        self.blocks, self._weights = Counter[str](), set[int]()
        self._skips = 0

    @property
    def has_skipped(self) -> bool:
        """Tells whether the last call was a rare one without a backward pass, as after a NaN loss."""
        return bool(self.blocks) and 0 < self._skips <= _MOST_SKIPS

    def add_weights(self, weights: set[int]) -> bool:
        """Tells whether any of them is new."""
        is_new = not weights <= self._weights
        self._weights |= weights
        return is_new

    def add_blocks(self, blocks: Sequence[str]) -> bool:
        """Takes a call's backward passes, and tells whether a block had more of them than ever."""
        more = Counter(blocks) - self.blocks
        self.blocks += more
        self._skips = 0 if blocks else self._skips + 1
        return bool(more)


class Fallbacks:
    """Watches the share of stages that run in another mode than the plan's, as a hooked block does."""

    def __init__(self) -> None:
        self._recent, self._checked, self._last = list[float](), 0.0, 0.0

    def allow(self, modes: Mapping[str, Mode], calls: Iterable[Sequence[Stage]]) -> None:
        """Takes the calls of a check, whose times and peaks include their fallbacks."""
        self._recent, self._checked = [], max(self._checked, mean(_share(modes, each) for each in calls))

    def have_grown(self, modes: Mapping[str, Mode], stages: Sequence[Stage]) -> bool:
        self._recent.append(_share(modes, stages))
        if len(self._recent) < _WINDOW:
            return False
        # A new shape loses its CUDA graphs for a few calls, so it takes two windows.
        latest, self._recent = mean(self._recent), []
        share, self._last = min(latest, self._last), latest
        # A share that only wanders must not bring check after check, so only none at all lowers the mark.
        if (has_grown := share > self._checked + _MORE_FALLBACKS) or not latest:
            self._checked = share
        return has_grown


def _share(modes: Mapping[str, Mode], stages: Sequence[Stage]) -> float:
    return sum(each.mode != modes.get(each.block, each.mode) for each in stages) / max(len(stages), 1)

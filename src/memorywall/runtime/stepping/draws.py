"""Random numbers. Each operator that draws starts from a known state, so it can run late, or twice.

While a call is traced, the generator is moved to a new state after each such operator. If the next one
finds another state, the function has set it: back to an earlier one, as a checkpoint does, or to a seed.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

AT_START = -1


class Draw(NamedTuple):
    """A state of a generator: after the operator at a place, at the start of the call, or given outright."""

    generator: Generator
    source: int | Tensor


def default_generator(device: torch.device) -> Generator:
    return (
        torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator
    )


class Marks:
    def __init__(self, generators: Iterable[Generator]) -> None:
        self.first_states: dict[int, tuple[Generator, Tensor]] = {}
        self._places: dict[tuple[int, bytes], int] = {}
        for generator in generators:
            self._meet(generator)

    def draw(self, generator: Generator, place: int) -> Draw:
        """Where the operator at `place` starts from."""
        found = self.now(self._meet(generator))
        self._mark(found.generator, place)
        return found

    def now(self, generator: Generator) -> Draw:
        state = generator.get_state()
        return Draw(generator, self._places.get(self._key(generator, state), state))

    def finish(self) -> list[Draw]:
        """Puts the generators back, and says how the call leaves those that it has moved."""
        endings = [self.now(generator) for generator, _ in self.first_states.values()]
        for generator, state in self.first_states.values():
            generator.set_state(state)
        return [it for it in endings if isinstance(it.source, Tensor) or it.source != AT_START]

    def _meet(self, generator: Generator) -> Generator:
        """Python may have several objects for one generator. This gives always the same."""
        if generator._cdata not in self.first_states:
            self.first_states[generator._cdata] = generator, generator.get_state()
            self._mark(generator, AT_START)
        return self.first_states[generator._cdata][0]

    def _mark(self, generator: Generator, place: int) -> None:
        steps = place - AT_START + 1
        if generator.device.type == "cuda":
            generator.set_offset(generator.get_offset() + 4 * steps)
        else:
            torch.empty(steps, dtype=torch.int32, device="cpu").random_(generator=generator)
        self._places[self._key(generator, generator.get_state())] = place

    def _key(self, generator: Generator, state: Tensor) -> tuple[int, bytes]:
        return generator._cdata, state.numpy().tobytes()


class States:
    """Of one run. `first` has each generator's state at the start of the call."""

    def __init__(self, first: Iterable[tuple[Generator, Tensor]]) -> None:
        self._first = dict(first)
        self._after: dict[int, Tensor] = {}

    def set(self, draw: Draw) -> None:
        generator, source = draw
        if not isinstance(source, Tensor):
            source = self._first[generator] if source == AT_START else self._after[source]
        generator.set_state(source)

    def note(self, place: int, draw: Draw) -> None:
        self._after[place] = draw.generator.get_state()

    def finish(self, last: Iterable[Draw]) -> None:
        for generator, state in self._first.items():
            generator.set_state(state)
        for draw in last:
            self.set(draw)

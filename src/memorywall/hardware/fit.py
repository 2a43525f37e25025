"""Fits: the constants that `snakemake refit` learns from a device's records. Specs never hold them."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from memorywall._base.atomic import atomic_write
from memorywall.hardware.architecture import KernelFamily, load_architecture
from memorywall.hardware.constants import ChipConstants, FamilyConstants, MeasuredRates, SustainedPower

FITS = Path(__file__).parent / "fits"
FIRST_EDITION = FITS / "first-edition"
_MERGED = ("measured", "chip", "usual", "families")  # key by key, with those of the base

StoredNetwork = dict[str, list[Any]]


class SeenKernels(TypedDict):
    """cuBLAS was seen to choose these kernels of one family. Each row ends with how often."""

    tiles: list[list[int]]  # m, n, k and blocks per SM, counted with B stored along n and then along k
    clusters: list[list[int]]
    splits: list[list[Any]]


class RecordedChoices(TypedDict):
    """These records say how cuBLAS chooses kernels for one group of matmuls. The keys are the file's."""

    engines: dict[str, SeenKernels]  # by kernel family
    sieve: StoredNetwork  # makes a shortlist
    ranking: StoredNetwork


@dataclass(frozen=True)
class Fit:
    """A fit holds an architecture's constants, and the microbenchmarks and errors of one of its cards.

    A family's constant is the `usual` one, unless the family has earned one of its own.
    """

    device: str
    architecture: str
    measured: MeasuredRates
    chip: ChipConstants = field(default_factory=ChipConstants)
    usual: FamilyConstants = field(default_factory=FamilyConstants)
    families: dict[str, dict[str, float]] = field(default_factory=dict)
    choices: dict[str, RecordedChoices] = field(default_factory=dict)
    joules_per_flop: dict[str, float] = field(default_factory=dict)  # in place of the architecture's
    sustained: SustainedPower | None = None
    errors: dict[str, dict[str, float]] = field(default_factory=dict)  # on held-out rows
    # The same for catalogue cards that borrow it, by NVIDIA's tables.
    borrowers: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    is_public: bool = False  # fitted to NVIDIA's tables, and not to our records
    sees_memory: bool = False  # whether the choice of kernel does, as in the first edition
    base: str = ""  # the fit that has whatever this one's file does not state
    revision: str = ""  # new with each refit, so that a calibrated card can tell that its errors are old

    def knows(self, family: KernelFamily) -> bool:
        return family.name in self.families or family.borrows in self.families

    def best_of(self, families: Iterable[KernelFamily]) -> KernelFamily | None:
        return max(filter(self.knows, families), key=lambda family: family.preferred, default=None)

    def own_of(self, family: KernelFamily) -> dict[str, float]:
        """Returns a family's own constants, or else those of the family that it borrows from."""
        return self.families.get(family.name, self.families.get(family.borrows, {}))

    def constants_of(self, family: KernelFamily) -> FamilyConstants:
        return replace(self.usual_for(family), **self.own_of(family))

    def usual_for(self, family: KernelFamily) -> FamilyConstants:
        return replace(self.usual, **self.families.get(family.resembles, {}))

    def lent_to(self, name: str) -> "Fit":
        """Returns the fit as lent to a card of that architecture, on which nothing was scored."""
        if name == self.architecture:
            return replace(self, errors={}, borrowers={}, is_public=False)
        architecture = load_architecture(name)

        def capped(constants: dict[str, float]) -> dict[str, float]:
            most = architecture.borrowed_at_most
            return {key: min(value, most.get(key, value)) for key, value in constants.items()}

        # It has other kernels, and the catalogue's L2 bandwidth is all that is known of its L2.
        return Fit(
            *(self.device, self.architecture, replace(self.measured, l2_share=1.0), self.chip),
            usual=FamilyConstants(**capped(asdict(self.usual))),
            sees_memory=self.sees_memory,
            families={family: capped(own) for family, own in self.families.items()},
        )


def fitted_devices() -> list[str]:
    return sorted(path.stem for path in FITS.glob("*.json"))


@cache
def load_fit(device: str, folder: Path = FITS) -> Fit:
    own = json.loads((folder / f"{device}.json").read_text(encoding="utf-8"))
    stored = _inherited(own["base"], own["architecture"], folder) if own["base"] else {}
    for key, value in own.items():
        stored[key] = stored.get(key, {}) | value if key in _MERGED else value
    for key, kind in {"measured": MeasuredRates, "chip": ChipConstants, "usual": FamilyConstants}.items():
        stored[key] = kind(**stored[key])
    stored["sustained"] = stored["sustained"] and SustainedPower(**stored["sustained"])
    return Fit(**stored)


def _inherited(base: str, architecture: str, folder: Path) -> dict[str, Any]:
    lent = load_fit(base, folder).lent_to(architecture)
    return asdict(replace(lent, choices={})) | {"choices": lent.choices}  # too large to copy


def save_fit(fit: Fit, folder: Path = FITS) -> Path:
    """Writes only what differs from the base, which must be in the folder."""
    inherited, stored = _inherited(fit.base, fit.architecture, folder) if fit.base else {}, {}
    constants = asdict(replace(fit, errors={}, revision=""))
    numbers = _layout({key: value for key, value in constants.items() if key != "borrowers"})
    whole = asdict(replace(fit, revision=hashlib.sha256(numbers.encode()).hexdigest()[:16]))
    for key, value in json.loads(_layout(whole)).items():  # rounded, as the base was
        if key in _MERGED and inherited:
            stored[key] = {name: entry for name, entry in value.items() if entry != inherited[key].get(name)}
        elif key in ("device", "architecture", "base") or not inherited or value != inherited[key]:
            stored[key] = value
    return write_constants(folder / f"{fit.device}.json", stored)


def write_constants(path: Path, stored: dict[str, Any]) -> Path:
    with atomic_write(path) as draft:
        draft.write_text(_layout(stored) + "\n", encoding="utf-8")
    return path


def _layout(value: Any, indent: str = "") -> str:
    """Writes JSON with a line for each key and five digits for each number, so that diffs can be read."""
    if isinstance(value, dict) and value:
        lines = (f"{indent} {json.dumps(key)}: {_layout(item, indent + ' ')}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_layout, value)) + "]"
    return json.dumps(float(f"{value:.5g}") if isinstance(value, float) else value)

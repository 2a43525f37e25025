"""Where things are in a compendium."""

from pathlib import Path

from memorywall._base.errors import InputError

MEASUREMENTS = Path("data/measurements")
RESULTS = Path("data/results")
DATASET = RESULTS / "memorywall.nc"
# Tells a page which build of the dataset to read.
DATASET_VARIABLE = "MEMORYWALL_DATASET"
# Set in its place for a page that reads one study, so that it need not run again when another changes.
STUDY_VARIABLE = "MEMORYWALL_STUDY"
# Tells a page, which runs among the results, where the compendium is.
ROOT_VARIABLE = "MEMORYWALL_ROOT"


def find_root() -> Path:
    """Returns the top folder of the compendium that the working directory is in."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "workflow/Snakefile").exists():
            return folder
    raise InputError(f"{Path.cwd()} is not in a compendium. Lay one out with `memorywall new DIR`.")

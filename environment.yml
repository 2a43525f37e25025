# conda env create && conda activate memorywall && snakemake
# Snakemake is not on conda-forge, so pip installs the dependencies. uv.lock has their exact versions.
name: memorywall
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.11,<3.15  # h5py has no wheel for 3.15
  - immutables  # for Snakemake; PyPI has no wheel for Python 3.14, so pip would need a C compiler
  - pip
  - pip:
      - -e .
      - hypothesis
      - pytest
      - pytest-xdist

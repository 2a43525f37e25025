"""What a record was measured on, and how the machine stood at the time."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from memorywall import __version__
from memorywall._base.errors import InputError

_LIBRARIES = re.compile(r"numpy|scipy|numba|torch|cupy.*|nvidia-(cublas|cudnn).*")
_OLDEST_IN_CUDA_13 = 7.5
_CLOCKS = ("clocks.sm", "clocks.mem", "clocks.max.sm", "clocks.max.mem", "power.limit", "temperature.gpu")
# What describes a card that the catalogue lacks, and PyTorch's name for it. Older releases lack some.
_PROPERTIES = {
    "threads_per_sm": "max_threads_per_multi_processor",
    "registers_per_sm": "regs_per_multiprocessor",
    "shared_bytes_per_sm": "shared_memory_per_multiprocessor",
    "clock_khz": "clock_rate",
    "memory_clock_khz": "memory_clock_rate",
    "memory_bus_bits": "memory_bus_width",
    "integrated": "is_integrated",
}


def require_gpu() -> None:
    mend = "The `cpu` suite needs no GPU, and the book builds from its committed records."
    if too_old := _too_old():
        raise InputError(f"{too_old}.")
    try:
        for package in ("torch", "cupy", "cuda.bindings"):
            import_module(package)
    except ImportError:
        raise InputError(
            f"this suite needs an NVIDIA GPU and the package {package}. On a machine with a GPU, install the "
            f"extra: `uv sync --extra gpu` or `pip install '.[gpu]'`. {mend}"
        ) from None
    import torch

    if not torch.cuda.is_available():
        raise InputError(f"no NVIDIA GPU found. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. {mend}")


def gpu_lack() -> str:
    """Says why no GPU suite can run here, or returns an empty string."""
    if too_old := _too_old():
        return too_old
    if not find_spec("torch"):
        return "PyTorch is not installed. On a machine with an NVIDIA GPU, install the extra `gpu`"
    import torch

    return "" if torch.cuda.is_available() and torch.version.cuda else "PyTorch finds no NVIDIA GPU"


def _too_old() -> str:
    """Says if the GPU is too old for CUDA 13. It asks the driver, since PyTorch would not see such a GPU."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    line = _output_of("nvidia-smi", "-i", chosen, "--query-gpu=name,compute_cap", "--format=csv,noheader")
    card = re.fullmatch(r"(.*), (\d+\.\d)", line.strip())
    if not card or float(card[2]) >= _OLDEST_IN_CUDA_13 or _torch_cuda().startswith(("11.", "12.")):
        return ""
    return (
        f"the {card[1]} has compute capability {card[2]}, and CUDA 13 needs {_OLDEST_IN_CUDA_13}. "
        "In place of the extra `gpu`, install `torch==2.11.*` from https://download.pytorch.org/whl/cu126, "
        "`cupy-cuda12x` and `cuda-bindings<13`"
    )


def _torch_cuda() -> str:
    return (import_module("torch").version.cuda or "") if find_spec("torch") else ""


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine(with_gpu: bool) -> dict[str, Any]:
    """Describes all that must stay the same for an interrupted record to be resumed."""
    installed = {str(package.name).lower(): package.version for package in metadata.distributions()}
    versions = {name: installed[name] for name in sorted(installed) if _LIBRARIES.fullmatch(name)}
    machine = {
        "cpu": _cpu_name(),
        "cpu_threads": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"memorywall": __version__, "python": platform.python_version(), **versions},
    }
    if not with_gpu:
        return machine
    import torch

    gpu = torch.cuda.get_device_properties(0)
    return {
        "gpu": gpu.name,
        "compute_capability": f"{gpu.major}.{gpu.minor}",
        "sms": gpu.multi_processor_count,
        "l2_bytes": gpu.L2_cache_size,
        "dram_bytes": gpu.total_memory,
        **{key: getattr(gpu, name, None) for key, name in _PROPERTIES.items()},
        "pcie": _query_gpu(["pcie.link.gen.max", "pcie.link.width.max"]),
        "driver": _query_gpu(["driver_version"]).get("driver_version"),
        "cuda": torch.version.cuda,
        "nsight_compute": _ncu_version(),
        **machine,
    }


def describe_run(command: str, with_gpu: bool) -> dict[str, Any]:
    run = {"date": datetime.now(UTC).isoformat(timespec="seconds"), "command": command}
    return {**run, "clocks": _query_gpu(_CLOCKS) if with_gpu else {"cpu": _cpuinfo("cpu MHz")}}


def _cpuinfo(key: str) -> str | None:
    with suppress(OSError):
        if match := re.search(rf"^{key}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return None


def _cpu_name() -> str:
    name = _cpuinfo("model name") or platform.processor() or platform.machine()
    # Virtual machines often hide the product's name but not its family and model.
    family, model = _cpuinfo("cpu family"), _cpuinfo("model")
    return f"{name} (family {family}, model {model})" if family and model else name


def _output_of(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    return finished.stdout if finished.returncode == 0 else ""


def _query_gpu(fields: Sequence[str]) -> dict[str, str]:
    import torch

    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    line = _output_of("nvidia-smi", "-i", uuid, f"--query-gpu={','.join(fields)}", "--format=csv,noheader")
    return dict(zip(fields, line.strip().split(", "), strict=True)) if line else {}


def _ncu_version() -> str | None:
    match = re.search(r"Version (\S+)", _output_of("ncu", "--version"))
    return match[1] if match else None

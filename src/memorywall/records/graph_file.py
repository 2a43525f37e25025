"""A task graph and the link that it migrates over, as JSON."""

from dataclasses import asdict, dataclass
from pathlib import Path

from memorywall._base.errors import InputError
from memorywall.records.json_file import fields, listed, read_document, write_document
from memorywall.workloads.task_graph import MAX_SECONDS, MAX_TASKS, TaskGraph, brief, checked_number

FORMAT = 1
MAX_FILE_BYTES = 64 * 2**20
_RATES = ("to_device_bytes_per_s", "to_host_bytes_per_s")
_MAX_RATE = 1e30


@dataclass(frozen=True)
class Link:
    """The link between host and device, with one serial channel in each direction."""

    to_device_bytes_per_s: float
    to_host_bytes_per_s: float
    latency_s: float = 0.0

    def __post_init__(self) -> None:
        checked_number("link: latency_s", self.latency_s, MAX_SECONDS)
        for key in _RATES:
            if checked_number(f"link: {key}", getattr(self, key), _MAX_RATE) < 1:
                raise InputError(f"link: {key} is below 1. Give bytes per second, such as 48e9.")

    def fetch_seconds(self, size: int) -> float:
        return self.latency_s + size / self.to_device_bytes_per_s

    def store_seconds(self, size: int) -> float:
        return self.latency_s + size / self.to_host_bytes_per_s


def read_graph(path: str | Path) -> tuple[TaskGraph, Link]:
    document = read_document(Path(path), FORMAT, MAX_FILE_BYTES)
    if "operators" in document and "tasks" not in document:
        raise InputError(
            f"{path} is a PyTorch program, and not a task graph. Give the card to plan for, with --device."
        )
    graph = TaskGraph()
    try:
        fields("the graph", document, ("format", "link", "arrays", "tasks"))
        link = Link(**fields("link", document["link"], _RATES, ("latency_s",)))
        tasks = listed(document, "tasks")
        if len(tasks) > MAX_TASKS:
            raise InputError(f"{len(tasks):,} tasks pass the limit of {MAX_TASKS:,}. Use fewer, larger ones.")
        for number, entry in enumerate(listed(document, "arrays"), 1):
            where = _where("array", number, entry)
            graph.add_array(**fields(where, entry, ("name", "bytes", "input", "output")))
        for number, entry in enumerate(tasks, 1):
            where = _where("task", number, entry)
            graph.add_task(**fields(where, entry, ("name", "seconds", "reads", "writes")))
        graph.check_complete()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return graph, link


def _where(kind: str, number: int, entry: object) -> str:
    return f"{kind} {brief(entry['name']) if isinstance(entry, dict) and 'name' in entry else number}"


def write_graph(path: str | Path, graph: TaskGraph, link: Link) -> None:
    graph.check_complete()
    document = {
        "format": FORMAT,
        "link": {key: float(value) for key, value in asdict(link).items()},
        "arrays": [vars(array) for array in graph.arrays.values()],
        "tasks": [vars(task) for task in graph.tasks.values()],
    }
    write_document(Path(path), document)

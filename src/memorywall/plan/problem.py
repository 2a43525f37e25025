"""A task graph and its link as numbers. Names stop here, so no planner can depend on them.

A *buffer* is one life of an array: from the start, or from a write that overwrites it whole, to the last use
of that value or of its updates. A *use* is one task touching one buffer.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memorywall.records.graph_file import Link
from memorywall.workloads.task_graph import TaskGraph

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class LinkRates(NamedTuple):
    alone: Link
    shared: Link  # while the other direction is busy


def scaled(link: Link, share: float) -> Link:
    return Link(share * link.to_device_bytes_per_s, share * link.to_host_bytes_per_s, link.latency_s)


def copy_seconds(size: Ints, link: Link) -> Floats:
    """Returns a row with the seconds to fetch each size, and a row with the seconds to store it."""
    return link.latency_s + size / np.array([[link.to_device_bytes_per_s], [link.to_host_bytes_per_s]])


class Problem:
    def __init__(self, graph: TaskGraph, link: Link) -> None:
        graph.check_complete()
        self.graph, self.link = graph, link
        self.task_names = list(graph.tasks)
        self.tasks = len(self.task_names)
        self.seconds = np.array([task.seconds for task in graph.tasks.values()])
        self.total_seconds = math.fsum(self.seconds)

        self.array_names: list[str] = []  # of each buffer
        current: dict[str, int] = {}
        is_input: list[bool] = []
        uses = []
        for index, task in enumerate(graph.tasks.values()):
            reads, writes = set(task.reads), set(task.writes)
            for name in task.arrays:
                if name not in current or name not in reads:
                    current[name] = len(is_input)
                    self.array_names.append(name)
                    is_input.append(name in reads)
                uses.append((index, current[name], name in writes))
        columns = np.array(uses, dtype=np.int64).reshape(-1, 3).T.copy()
        self.use_task, self.use_buffer, self.use_writes = columns[0], columns[1], columns[2].astype(bool)
        self.first_use = np.searchsorted(self.use_task, np.arange(self.tasks + 1))  # of each task

        sizes = [graph.arrays[name].bytes for name in self.array_names]
        self.size = np.array(sizes, dtype=np.int64)
        self.fetch_seconds = np.array([link.fetch_seconds(size) for size in sizes], dtype=float)
        self.store_seconds = np.array([link.store_seconds(size) for size in sizes], dtype=float)
        self.is_input = np.array(is_input, dtype=bool)
        self.inputs = np.flatnonzero(self.is_input)
        self.is_output = np.zeros(len(sizes), dtype=bool)
        self.is_output[[buffer for name, buffer in current.items() if graph.arrays[name].output]] = True

        self.edges = _dependencies(graph)
        self.task_bytes = np.zeros(self.tasks, dtype=np.int64)
        np.add.at(self.task_bytes, self.use_task, self.size[self.use_buffer])
        self.lower_bound_bytes = int(self.task_bytes.max())
        self.baseline_bytes = self._peak_without_migration()

    def _peak_without_migration(self) -> int:
        born, dies = np.full(len(self.size), self.tasks), np.zeros(len(self.size), dtype=np.int64)
        np.minimum.at(born, self.use_buffer, self.use_task)
        np.maximum.at(dies, self.use_buffer, self.use_task + 1)
        change = np.zeros(self.tasks + 1, dtype=np.int64)
        np.add.at(change, np.where(self.is_input, 0, born), self.size)
        np.subtract.at(change, np.where(self.is_output, self.tasks, dies), self.size)
        return int(change.cumsum().max())


def _dependencies(graph: TaskGraph) -> Ints:
    """Returns rows of (earlier task, later task), sorted by the later one."""
    writer: dict[str, int] = {}
    readers: dict[str, list[int]] = {}
    edges: list[tuple[int, int]] = []
    for index, task in enumerate(graph.tasks.values()):
        before = {writer[name] for name in task.arrays if name in writer}
        for name in task.reads:
            readers.setdefault(name, []).append(index)
        for name in task.writes:
            before.update(readers.pop(name, ()))
            writer[name] = index
        edges.extend((earlier, index) for earlier in sorted(before - {index}))
    return np.array(edges, dtype=np.int64).reshape(-1, 2)

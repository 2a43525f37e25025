"""Runs work on several cores, and keeps the garbage collector from slowing it."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar


def collect_seldom() -> None:
    """The model makes many objects and few cycles. Looking for those took a fifth of a command's time."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

MOST_WORKERS = 8
# Workers start once the first items have taken this long, and then take about this much at a time.
_ALONE_SECONDS, _BATCH_SECONDS = 0.25, 0.1
_function: Any = None  # in a worker


def core_count() -> int:
    """Those that can be used. Workers are forked, so that they start with all that is loaded."""
    if sys.platform != "linux" or multiprocessing.parent_process():  # a worker has its share already
        return 1
    return min(len(os.sched_getaffinity(0)), MOST_WORKERS)


def in_parallel(function: Callable[[_Item], _Answer], items: Iterable[_Item]) -> Iterator[_Answer]:
    """As `map`, reading a little ahead. Items and answers are pickled, and other effects may be lost."""
    rest, cores = iter(items), core_count()
    yield from map(function, islice(rest, 1))  # which loads what the others need
    done, seconds = 0, 0.0
    for item in rest:
        start = time.perf_counter()
        answer = function(item)
        done, seconds = done + 1, seconds + time.perf_counter() - start
        yield answer
        if cores > 1 and seconds > _ALONE_SECONDS:
            yield from _shared_out(function, rest, cores, max(round(done * _BATCH_SECONDS / seconds), 1))


def _shared_out(function: Callable, items: Iterator, cores: int, size: int) -> Iterator:
    from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor

    def oldest() -> Iterable:
        batch, answers = waiting.popleft()
        return answers.result() or map(function, batch)

    waiting: deque[tuple[list, Future]] = deque()
    sys.stdout.flush()  # or each worker would write it again
    try:
        with ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), _start, (function,)) as workers:
            while batch := list(islice(items, size)):
                waiting.append((batch, workers.submit(_answers, batch)))
                if len(waiting) > 2 * cores:
                    yield from oldest()
            while waiting:
                yield from oldest()
    except BrokenExecutor:
        raise ChildProcessError(
            "a worker process was killed, perhaps for lack of memory. Free some, and try again."
        ) from None


def _start(function: Callable) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _end_with(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os._exit(1)


def _answers(batch: list) -> list | None:
    """None after an error or a warning. The parent then runs the batch, so that its caller gets those."""
    with warnings.catch_warnings(record=True) as warned, suppress(Exception):
        answers = [_function(item) for item in batch]
        return None if warned else answers
    return None

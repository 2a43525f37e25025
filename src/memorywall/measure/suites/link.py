"""The `link` suite: transfers between the host and the GPU."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from memorywall.measure.harness.job import Job, Result, SuiteOptions, doubling
from memorywall.measure.harness.protocol import host_seconds
from memorywall.records.recorder import Case


def jobs(options: SuiteOptions) -> list[Job]:
    cases = [
        {"memory": memory, "direction": direction, "bytes": size}
        for memory in ("pinned", "pageable")
        for direction in ("to_device", "to_host", "both")
        for size in doubling(4, 2**28)[::2]
    ]
    return [Job("link", "link", cases, _transfers)]


def _transfers(cases: Sequence[Case]) -> Iterator[Result]:
    elements = max((case["bytes"] for case in cases), default=4) // 4
    gpu = torch.randn(2, elements, device="cuda")
    pageable = torch.randn(2, elements, device="cuda").cpu()
    hosts = {"pageable": pageable, "pinned": pageable.pin_memory()}
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    with ThreadPoolExecutor(2) as threads:
        for case in cases:
            yield _time_transfer(case, hosts[case["memory"]], gpu, streams, threads)


def _time_transfer(
    case: Case,
    host: torch.Tensor,
    gpu: torch.Tensor,
    streams: list[torch.cuda.Stream],
    threads: ThreadPoolExecutor,
) -> Result:
    elements = case["bytes"] // 4
    pairs = [(gpu[0, :elements], host[0, :elements]), (host[1, :elements], gpu[1, :elements])]
    lanes = {"to_device": [0], "to_host": [1], "both": [0, 1]}[case["direction"]]
    for lane in lanes:
        pairs[lane][0].zero_()
    torch.cuda.synchronize()

    def copy(lane: int) -> None:
        torch.cuda.set_stream(streams[lane])
        pairs[lane][0].copy_(pairs[lane][1], non_blocking=True)

    # A pageable copy holds its thread, so two at once need two threads.
    each = threads.map if len(lanes) == 2 and case["memory"] == "pageable" else map
    seconds = host_seconds(lambda: list(each(copy, lanes)), repeats=5 if elements > 2**20 else 25)
    if not all(pairs[lane][0].cuda().equal(pairs[lane][1].cuda()) for lane in lanes):
        raise RuntimeError("a transfer changed the data")
    return {"seconds": seconds}

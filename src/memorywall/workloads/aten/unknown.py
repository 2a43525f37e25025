"""What an operator that no rule knows is taken to launch."""

from memorywall.workloads.aten.launches import Launches
from memorywall.workloads.aten.recording import views_in


def by_its_bytes(out: Launches) -> Launches:
    """It reads each input once and writes each result once. A trace's is as large as its first input."""
    reads, results = list(views_in(out.operator.arguments)), out.operator.results
    writes = [out.result_like(it) for it in reads[:1]] if results is None else list(views_in(results))
    out.sweep("stream", 1, max((it.stored_elements for it in reads + writes), default=0), reads, writes)
    out.is_known = False
    return out

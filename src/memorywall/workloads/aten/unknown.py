"""The least that an operator can do, for one whose work is unknown."""

from memorywall.workloads.aten.launches import Launches
from memorywall.workloads.aten.recording import View, views_in


def lower_bound(out: Launches) -> Launches:
    """It writes its new results, and reads the inputs that are no larger than those.

    A larger input may be a table or a KV cache, of which it touches little. So may one that it changes in
    place. A trace shows no results, so its reader marks such inputs with `barely_touched`.
    """
    reads, results = list(views_in(out.operator.arguments)), list(views_in(out.operator.results))
    if out.operator.results is not None:
        inputs = {it.storage for it in reads}
        results = [barely_touched(it) if it.storage in inputs else it for it in results]
        largest = max((it.stored_elements for it in results), default=0)
        reads = [barely_touched(it) if it.stored_elements > largest else it for it in reads]
    out.sweep("stream", 1, max((it.stored_elements for it in reads + results), default=0), reads, results)
    out.is_known = False
    return out


def barely_touched(view: View) -> View:
    """The same shape, as a broadcast of one element."""
    return view._replace(strides=(0,) * len(view.shape))

import pandas as pd
import pytest

from memorywall.audits import frugal_tradeoffs as migration
from memorywall.records.kinds import KINDS


def test_overheads_are_against_the_fastest_resident_run_of_the_largest_size():
    rows = [
        (8, "nothing", 0, 2.0, 100, 0),
        (8, "nothing", 1, 3.0, 100, 0),
        (8, "time", 0, 2.1, 10, 0),
        (8, "time", 1, 2.3, 20, 1),
        (4, "nothing", 0, 0.5, 25, 0),
    ]
    runs = pd.DataFrame(
        rows, columns=["size", "capped", "repeat", "seconds", "peak_bytes", "differing_arrays"]
    )
    runs = runs.reindex(columns=KINDS["migration_runs"].columns, fill_value=0)
    runs = runs.assign(context_bytes=100, predicted_seconds=2.42)
    plan = migration.summarise_runs(migration.largest_subjects(runs)).set_index("capped").loc["time"]
    found = plan[["overhead", "saving", "saving_with_context", "error", "differing_arrays"]].tolist()
    assert found == pytest.approx([0.1, 0.8, 0.4, 0.1, 1])


def test_a_run_is_never_set_against_another_records_baseline():
    def record(*rows):
        runs = pd.DataFrame(rows, columns=["capped", "cap", "seconds"])
        return runs.reindex(columns=KINDS["migration_runs"].columns, fill_value=1)

    slow_host = record(("nothing", 0, 4.0), ("time", 0.03, 4.4), ("time", 0.04, 4.8))
    fast_host = record(("nothing", 0, 2.0), ("time", 0.04, 2.1))
    newest, earlier = migration.newest_and_earlier_runs([slow_host, fast_host])
    assert newest["overhead"].tolist() == pytest.approx([0, 0.05])
    assert earlier["overhead"].tolist() == pytest.approx([0, 0.1, 0.2])


def test_a_graph_takes_the_recorded_times_and_none_is_assumed():
    times = {"potrf": 1.0, "trsm": 10.0, "syrk": 100.0, "gemm": 1000.0}
    kernels = pd.DataFrame([(op, 8, it) for op, it in times.items()], columns=["op", "size", "seconds"])
    graphs = migration.tiled_graphs(kernels, "cholesky", {8: 3, 16: 3})
    assert list(graphs) == [8] and not migration.tiled_graphs(kernels, "lu", {8: 3})
    assert sum(task.seconds for task in graphs[8].tasks.values()) == 3 + 30 + 300 + 1000
    assert {array.bytes for array in graphs[8].arrays.values()} == {512}

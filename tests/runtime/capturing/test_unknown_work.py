"""Operators that the model does not know, and the dtypes of PyTorch's own traces."""

import pytest

torch = pytest.importorskip("torch")

from memorywall import capture, load_program, predict  # noqa: E402
from memorywall.workloads.aten.recording import ITEM_BYTES  # noqa: E402


@torch.library.custom_op("unknown_work::store", mutates_args=["keys", "values"])
def store(keys: torch.Tensor, values: torch.Tensor, row: torch.Tensor) -> None:
    keys[0], values[0] = row, row


@torch.library.custom_op("unknown_work::look_up", mutates_args=[])
def look_up(table: torch.Tensor, rows: int) -> torch.Tensor:
    return table[:rows].clone()


store.register_fake(lambda *_: None)
look_up.register_fake(lambda table, rows: table.new_empty(rows, table.shape[1]))


def empty(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def test_a_buffer_that_is_changed_in_place_is_not_charged():
    found = predict(capture(store, empty(10**6, 1024), empty(10**6, 1024), empty(1024)), "h100-sxm")
    assert found.seconds < 3e-6 and found.is_lower_bound and found.expected_error is None


@pytest.mark.parametrize(("rows", "moved"), [(10**5, 10**5 * 2048), (10**6, 2 * 10**6 * 2048)])
def test_results_are_written_and_only_inputs_of_their_size_are_read(rows, moved):
    found = predict(capture(lambda table: look_up(table, rows), empty(10**6, 1024)), "h100-sxm")
    assert found.seconds == pytest.approx(moved / 3.0e12, rel=0.15)


@pytest.mark.parametrize(("rows", "matters"), [(1, False), (1024, True)])
def test_an_operator_matters_by_what_it_could_cost_and_not_by_its_bound(rows, matters):
    found = predict(
        capture(lambda a, b: (a @ a, look_up(b, rows)), empty(8192, 8192), empty(rows, 1024)), "h100-sxm"
    )
    assert found.call_seconds[-1] < 0.01 * found.seconds and found.is_lower_bound
    assert [it.name for it in found.unknown_work] == ["unknown_work::look_up"]
    assert found.unknown_could_matter == (found.expected_error is None) == matters


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_trace_is_read_in_every_dtype(tmp_path):
    names = [it for it in ITEM_BYTES if hasattr(torch, it)]
    tensors = [torch.empty(8, dtype=getattr(torch, it)) for it in names]
    with torch.profiler.profile(record_shapes=True) as profiler:
        for tensor in tensors:
            tensor.copy_(tensor)
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    assert [it.operator.arguments[0].dtype for it in load_program(tmp_path / "t.json").calls] == names

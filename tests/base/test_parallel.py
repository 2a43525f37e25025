import multiprocessing
import os
import subprocess
import sys
import warnings
from itertools import count, islice

import pytest

from memorywall import InputError, Kernel, predict, sweep
from memorywall._base import parallel
from memorywall.cli import main
from memorywall.simulate import prediction

pytestmark = pytest.mark.skipif(parallel.core_count() < 2, reason="needs two cores and Linux")


@pytest.fixture(autouse=True)
def share_at_once(monkeypatch):
    monkeypatch.setattr(parallel, "_SERIAL_SECONDS", 0.0)
    monkeypatch.setattr(parallel, "_BATCH_SECONDS", 0.0)


def test_answers_keep_their_order_and_come_from_other_processes():
    answers = list(parallel.in_parallel(lambda item: (item * item, os.getpid()), range(100)))
    assert [square for square, _ in answers] == [item * item for item in range(100)]
    assert answers[-1][1] != os.getpid()


def test_it_reads_only_a_little_ahead():
    items = count()
    assert list(islice(parallel.in_parallel(str, items), 50))[-1] == "49"
    assert next(items) < 80


def test_a_shared_sweep_equals_a_plain_one():
    def product(side):
        return predict(Kernel("gemm", "bf16", side, side, side), "h100-sxm")

    sides = range(64, 1024, 64)
    assert sweep(product, side=sides, in_parallel=True).identical(sweep(product, side=sides))


def test_a_plain_sweep_keeps_its_functions_effects():
    seen = []
    sweep(lambda x: seen.append(x), x=range(50))
    assert seen == list(range(50))


def test_an_error_in_a_worker_is_raised_as_it_is_with_its_point():
    def product(side):
        return predict(Kernel("gemm", "bf16", side, 8, 8), "l4")

    with pytest.raises(InputError, match="0 is not a size") as caught:
        sweep(product, side=range(40, -1, -1), in_parallel=True)
    assert caught.value.__notes__ == ["in the sweep, at {'side': 0}"]


def test_a_warning_in_a_worker_reaches_the_caller():
    with pytest.warns(UserWarning, match="at 30"):
        list(parallel.in_parallel(lambda it: it == 30 and warnings.warn("at 30", stacklevel=1), range(40)))


def test_a_worker_of_the_users_own_pool_starts_no_others():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(parallel.core_count) == 1


KILLED = """
import os, time
from memorywall._base.parallel import in_parallel
for worker in in_parallel(lambda _: time.sleep(0.1) or os.getpid(), range(100)):
    if worker != os.getpid():
        os.kill(os.getpid(), 9)
"""


def test_workers_end_with_a_killed_parent():
    # A worker that lived on would hold the pipe open.
    assert subprocess.run([sys.executable, "-c", KILLED], stdout=subprocess.PIPE, timeout=60).returncode == -9


def test_predict_with_a_killed_worker_prints_one_line_and_no_table(tmp_path, monkeypatch, capsys):
    parent, predict_on = os.getpid(), prediction.predict_on

    def dying(*arguments):
        if os.getpid() != parent:
            os.kill(os.getpid(), 9)
        return predict_on(*arguments)

    (table := tmp_path / "t.csv").write_text("op,dtype,n\n" + "axpy,fp32,64\n" * 20)
    monkeypatch.setattr("memorywall.answers.predict.predict_on", dying)
    monkeypatch.setattr("sys.argv", ["memorywall", "predict", str(table), "--device", "h100-sxm"])
    with pytest.raises(SystemExit, match="2"):
        main()
    out, err = capsys.readouterr()
    assert out == "" and err.startswith("Error: a worker process was killed") and err.count("\n") == 1

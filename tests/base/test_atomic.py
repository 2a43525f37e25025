import pytest

from memorywall._base.atomic import atomic_write


def test_a_failure_leaves_the_earlier_file_and_no_draft(tmp_path):
    target = tmp_path / "result"
    target.write_text("earlier")
    with pytest.raises(ZeroDivisionError), atomic_write(target) as draft:
        draft.write_text("half")
        draft.write_text(str(1 / 0))
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_text() == "earlier"


def test_a_file_keeps_its_permissions_and_may_have_the_longest_name(tmp_path):
    target = tmp_path / ("n" * 255)
    target.touch(0o600)
    mode = target.stat().st_mode
    with atomic_write(target) as draft:
        draft.write_text("new")
    assert (target.read_text(), target.stat().st_mode) == ("new", mode)


def test_a_sole_writer_replaces_a_folder_and_what_a_killed_run_left(tmp_path):
    target = tmp_path / "html"
    with atomic_write(target, sole_writer=True) as draft:
        (draft / "earlier").mkdir(parents=True)
    (draft / "left").mkdir(parents=True)
    with atomic_write(target, sole_writer=True) as draft:
        (draft / "new").mkdir(parents=True)
    assert sorted(tmp_path.rglob("*")) == [target, target / "new"]

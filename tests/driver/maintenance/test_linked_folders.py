"""Results folders that share a store or keep a sweep elsewhere: `gc` loses nothing, and `export` finds it."""

import shutil
from pathlib import Path

import pytest

from mocl_dist import run_sweep
from mocl_dist.driver.output.lease import holding
from mocl_dist.driver.output.store_users import record_user
from mocl_dist.results.files import read_manifest
from mocl_dist.store import Folder, Store
from tests.releases.fixtures import unpack
from tests.support.commands import mocl
from tests.support.tasks import write_sweep

UNUSED = "0" * 32


@pytest.fixture(scope="module")
def file(bert_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("linked")
    params = {"lr": 0.01, "prefix_length": 4, "epochs": 1}
    file = write_sweep(folder, bert_folder, orders=[["animals"]], routers=[], params=params)
    for seed in (0, 1):
        run_sweep(file, [f"seeds=[{seed}]"], out=folder / str(seed), workers=0)
    return file


@pytest.fixture
def a(file, tmp_path):
    """An ordinary results folder, with one entry that nothing uses."""
    record_user(Folder.at(tmp_path / "a"))
    for name in ("stages", "tiny"):
        shutil.copytree(
            file.parent / "0" / name,
            tmp_path / "a" / name,
            ignore=shutil.ignore_patterns("users"),
            dirs_exist_ok=True,
        )
    litter(tmp_path / "a")
    return tmp_path / "a"


@pytest.fixture
def b(file, a):
    """It has another sweep, whose stages are in the store of `a`."""
    b = linked(a.with_name("b"), a)
    record_user(Folder.at(b))
    shutil.copytree(file.parent / "1/tiny", b / "tiny")
    stages = file.parent / "1/stages"
    shutil.copytree(stages, a / "stages", ignore=shutil.ignore_patterns("users"), dirs_exist_ok=True)
    return b


@pytest.fixture
def gc(capsys):
    return lambda out, *options, expect=0: mocl(capsys, "gc", out, "--delete", *options, expect=expect)


@pytest.fixture
def refusal(gc):
    def refuse(out, *options):
        before = entries(out)
        said = gc(out, *options, expect=2)
        assert entries(out) == before
        return said

    return refuse


def linked(out, holder):
    out.mkdir(exist_ok=True)
    (out / "stages").symlink_to(holder / "stages")
    return out


def litter(out):
    Store(Folder.at(out / "stages")).put(UNUSED, "weights.safetensors", b"unused", {})


def entries(out):
    return set(Store(Folder.at(out / "stages")).usage())


def used_by(*outs):
    sweeps = [manifest.parent for out in outs for manifest in out.glob("*/sweep.json")]
    return {key for sweep in sweeps for key in read_manifest(Folder.at(sweep)).entries}


@pytest.mark.parametrize("end", ["a", "b"])
def test_gc_at_either_end_of_a_link_keeps_the_stages_of_both(file, a, gc, end):
    b = linked(a.with_name("b"), a)
    run_sweep(file, ["seeds=[1]"], out=b, workers=0)
    assert "1 unused" in gc(a.with_name(end))
    assert entries(a) == used_by(a, b) > used_by(a)
    shutil.rmtree(b / "tiny")
    gc(a.with_name(end))
    assert entries(a) == used_by(a)


def test_folders_that_both_link_to_a_store_elsewhere_keep_each_others_stages(a, b, gc, tmp_path):
    (a / "stages").rename(tmp_path / "scratch")
    (a / "stages").symlink_to(tmp_path / "scratch")
    gc(b)
    assert entries(a) == used_by(a, b)


@pytest.mark.parametrize("ran_since", [None, "out", "b"])
def test_a_link_made_under_874e50b_is_safe_from_both_ends(file, tmp_path, gc, refusal, ran_since):
    a = unpack("874e50b", tmp_path) / "out"
    b = linked(tmp_path / "b", a)
    (a / "pairs").rename(b / "pairs")
    if ran_since:
        run_sweep(file, out=tmp_path / ran_since, workers=0)
    litter(a)
    for end in (a, b):
        assert "--shared-with" in refusal(end)
    assert "1 unused" in gc(a, "--shared-with", b)
    litter(a)
    assert "1 unused" in gc(b)
    assert entries(a) == used_by(a, b) > used_by(a)


def test_stages_that_874e50b_adds_to_a_newer_store_are_a_doubt(a, tmp_path, gc, refusal):
    b = unpack("874e50b", tmp_path) / "out"
    shutil.copytree(b / "stages", a / "stages", dirs_exist_ok=True)
    shutil.rmtree(b / "stages")
    linked(b, a)
    assert "--shared-with" in refusal(a)
    assert "1 unused" in gc(a, "--shared-with", b)
    assert entries(a) == used_by(a, b) > used_by(a)


def test_a_folder_that_is_named_is_remembered_and_the_one_that_holds_the_store_needs_no_naming(a, b, gc):
    shutil.rmtree(a / "stages/users")
    (a / ".mocl-dist-id").unlink()
    gc(linked(a.with_name("c"), b), "--shared-with", b)
    assert "0 unused" in gc(a) and entries(a) == used_by(a, b)


@pytest.mark.parametrize("release", ["0.1.0", "874e50b"])
def test_an_ordinary_folder_of_a_release_is_collected_after_one_confirmation(
    release, tmp_path, gc, refusal, capsys
):
    out = unpack(release, tmp_path) / "out"
    assert "0 unused" in gc(out)
    litter(out)
    listed = mocl(capsys, "gc", out)
    assert UNUSED in listed and "--not-shared" in listed and "--not-shared" in refusal(out)
    assert "1 unused" in gc(out, "--not-shared")
    litter(out)
    assert "1 unused" in gc(out) and entries(out) == used_by(out)


def move_to_another_disk(source, target):
    shutil.copytree(source, target, symlinks=True)
    shutil.rmtree(source)


def copy_what_is_visible(source, target):
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*"))


@pytest.mark.parametrize("carry", [Path.rename, move_to_another_disk, shutil.copytree, copy_what_is_visible])
def test_an_ordinary_folder_that_was_moved_or_copied_is_collected_by_itself(a, gc, carry):
    carry(a, new := a.with_name("new"))
    shutil.rmtree(new / "tiny")
    gc(new)
    assert not entries(new)
    assert not a.exists() or entries(a) > used_by(a)


def unmount(b):
    b.mkdir()


def make_anew(b):
    record_user(Folder.at(linked(b, b.with_name("a"))))


@pytest.mark.parametrize("then", [lambda _: None, unmount, make_anew])
def test_a_recorded_folder_that_is_out_of_sight_stops_gc_until_it_is_named(a, b, gc, refusal, then):
    moved = b.rename(b.with_name("moved"))
    then(b)
    assert f"{b} has used this store" in refusal(a)
    gc(a, "--shared-with", moved)
    assert "0 unused" in gc(a) and entries(a) == used_by(a, moved)


def test_a_renamed_folder_tells_the_store_by_itself(a, b, gc):
    gc(moved := b.rename(b.with_name("moved")))
    assert "0 unused" in gc(a) and entries(a) == used_by(a, moved)


def test_a_deleted_folder_is_forgotten_only_on_the_users_word(a, b, gc, refusal):
    shutil.rmtree(b)
    assert "--not-shared" in refusal(a)
    gc(a, "--not-shared")
    litter(a)
    assert "1 unused" in gc(a) and entries(a) == used_by(a)


def test_the_users_word_never_drops_a_folder_that_can_be_seen_to_share(a, b, gc, refusal, tmp_path):
    assert "not the same folder" in refusal(a, "--shared-with", tmp_path)
    assert "contradict" in refusal(a, "--shared-with", b, "--not-shared")
    gc(a, "--not-shared")
    assert entries(a) == used_by(a, b)


def test_a_copy_of_a_linked_folder_counts_beside_the_original(a, b, gc):
    gc(copy := shutil.copytree(b, b.with_name("copy"), symlinks=True))
    (copy / "tiny").rename(b.with_name("retired"))
    assert "0 unused" in gc(copy)
    (b / "tiny").rename(copy / "tiny")
    assert "0 unused" in gc(a)


def test_two_folders_copied_together_keep_each_others_stages(a, b, gc, refusal, tmp_path):
    new_a, new_b = (shutil.copytree(each, tmp_path / "new" / each.name, symlinks=True) for each in (a, b))
    (new_b / "stages").unlink()
    linked(new_b, new_a)
    assert "does not lead here" in refusal(new_a)
    gc(new_a, "--shared-with", new_b)
    assert entries(new_a) == used_by(a, b)


def test_a_store_that_left_its_folder_still_counts_that_folder(a, gc, refusal):
    (new := a.with_name("new")).mkdir()
    (a / "stages").rename(new / "stages")
    assert "does not lead here" in refusal(new)
    linked(a, new)
    assert "1 unused" in gc(new)
    a.rename(a.with_name("unmounted"))
    assert f"{a} has used this store" in refusal(new)


def test_a_damaged_record_is_a_doubt(a, b, gc, refusal):
    next(path for path in a.glob("stages/users/*") if str(b) in path.read_text()).write_text("{")
    assert "damaged" in refusal(a)
    gc(a, "--shared-with", b)
    assert entries(a) == used_by(a, b)


def test_a_damaged_confirmation_is_asked_for_again(a, gc, refusal):
    (a / "stages/users/complete.json").write_text("[")
    assert "--not-shared" in refusal(a)
    assert "1 unused" in gc(a, "--not-shared")


def test_gc_waits_for_a_sweep_that_runs_in_the_other_folder(a, b, refusal):
    with holding(Folder.at(b / "new")):
        assert f"{b}/new is running" in refusal(a)


def test_gc_follows_a_link_to_a_sweep_and_refuses_while_it_leads_nowhere(a, gc, refusal, tmp_path):
    (a / "tiny").symlink_to((a / "tiny").rename(tmp_path / "elsewhere"))
    (a / "loop").symlink_to(a)
    (a / "tiny/tracking").mkdir()
    (a / "tiny/tracking/latest-run").symlink_to("gone")
    assert "1 unused" in gc(a)
    (tmp_path / "elsewhere").rename(tmp_path / "unmounted")
    assert "delete the link" in refusal(a)
    (tmp_path / "elsewhere").mkdir()
    assert "delete the link" in refusal(a)


@pytest.mark.parametrize(
    ("inside", "typed"), [("", "a/tiny"), ("", "a/tiny/"), ("", "latest"), ("a", "tiny"), ("a/tiny", ".")]
)
def test_export_finds_the_store_beside_a_link_to_the_sweep(a, tmp_path, capsys, monkeypatch, inside, typed):
    (tmp_path / "far").mkdir()
    (a / "tiny").symlink_to((a / "tiny").rename(tmp_path / "far/tiny"))
    (tmp_path / "latest").symlink_to("a/tiny")
    monkeypatch.chdir(tmp_path / inside)
    monkeypatch.setenv("PWD", str(tmp_path / inside))
    mocl(capsys, "export", typed, tmp_path / "model")
    assert (tmp_path / "model/task-1.safetensors").exists()


def test_a_linked_sweep_is_repeated_changed_reported_and_exported(file, a, tmp_path, capsys):
    (a / "tiny").symlink_to((a / "tiny").rename(tmp_path / "elsewhere"))
    assert "0 to train" in mocl(capsys, "sweep", file, "--out", a, "--dry-run", "--workers", 0, "seeds=[0]")
    run_sweep(file, ["seeds=[1]"], out=a, workers=0)
    assert "finished" in mocl(capsys, "status", a / "tiny")
    mocl(capsys, "report", a / "tiny", a / "tiny/earlier/1", "--format", "markdown")
    assert "seed 0" in mocl(capsys, "export", f"file://{a}/tiny/earlier/1", tmp_path / "model")

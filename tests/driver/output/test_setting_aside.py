"""A full disk or a kill loses and blocks nothing while the last results are moved to earlier/N."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from mocl_dist import run_sweep
from mocl_dist.driver.maintenance.garbage import unused_entries
from mocl_dist.driver.output.earlier import make_room, settle_move
from mocl_dist.errors import StorageError
from mocl_dist.store import Folder, Store
from mocl_dist.store import folder as folders
from tests.support.commands import contents, mocl, predictions, summary
from tests.support.isolation import is_isolated
from tests.support.tasks import write_sweep

UNUSED = "0" * 32
CHANGE = ["seeds=[1]", "--no-search"]


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def file(bert_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("aside")
    search = {"trials": 1, "sampler": "grid", "space": {"lr": [0.05]}}
    params = {"lr": 0.001, "prefix_length": 4, "epochs": 1}
    file = write_sweep(folder, bert_folder, orders=[["animals"]], search=search, params=params)
    run_sweep(file, out=folder / "plain", workers=0)
    run_sweep(file, ["variants={params.lr: [0.001, 0.002]}"], out=folder / "variants", workers=0)
    for lease in folder.glob("*/tiny/driver.json"):  # as the changed sweep leaves it when it dies
        lease.write_text(lease.read_text().replace('"state": "finished"', '"state": "failed"'))
    return file


@contextmanager
def failing(error, verbs, first):
    """Every such access fails, from the one of this number on."""
    attempt, steps = Folder._attempt, count()

    def fail(folder, verb, *rest):
        if verb in verbs and next(steps) >= first:
            raise error
        return attempt(folder, verb, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Folder, "_attempt", fail)
        yield


def set_aside(before):
    journals = {name: data for name, data in before.items() if name.endswith("optuna.log")}
    return journals | {f"earlier/1/{name}": data for name, data in before.items()}


@pytest.mark.parametrize("kind", ["plain", "variants"])
def test_after_a_kill_at_any_step_gc_keeps_every_stage_and_recovery_needs_no_room(file, kind, tmp_path):
    before = contents(file.parent / kind / "tiny")
    for step in count():
        out = shutil.copytree(file.parent / kind, tmp_path / str(step))
        sweep = Folder.at(out / "tiny")
        with suppress(Killed), failing(Killed, ["write", "delete"], step):
            make_room(sweep)
            break
        assert not unused_entries(Folder.at(out))
        with suppress(Killed), failing(Killed, ["write", "delete"], 1):  # the recovery is killed too
            settle_move(sweep)
        assert not unused_entries(Folder.at(out))
        with failing(StorageError, ["write"], 0):
            settle_move(sweep)
        assert contents(out / "tiny") in (before, set_aside(before))
        make_room(sweep)
        assert contents(out / "tiny") == set_aside(before)
    assert step > len(before) and not unused_entries(Folder.at(out))


def test_results_that_had_lost_their_manifest_survive_a_kill_at_any_step(file, tmp_path):
    for step in count():
        folder = shutil.copytree(file.parent / "plain/tiny", tmp_path / str(step))
        (folder / "sweep.json").unlink()
        before = contents(folder)
        with suppress(Killed), failing(Killed, ["write", "delete"], step):
            make_room(Folder.at(folder))
            break
        settle_move(Folder.at(folder))
        assert contents(folder) in (before, set_aside(before))
    assert step > len(before)


def test_the_journals_parts_are_copied_with_it_and_stay_in_place(file, tmp_path):
    folder, part = shutil.copytree(file.parent / "plain/tiny", tmp_path / "tiny"), "optuna.parts/0123"
    Folder.at(folder).write(part, b"newest trials")
    make_room(Folder.at(folder))
    assert (folder / part).read_bytes() == (folder / "earlier/1" / part).read_bytes() == b"newest trials"


def test_a_disk_that_fills_at_any_write_leaves_the_results_as_they_were(file, tmp_path):
    folder = shutil.copytree(file.parent / "plain/tiny", tmp_path / "tiny")
    before = contents(folder)
    for step in range(len(before) + 1):  # the marker is written too
        with (
            failing(StorageError("full"), ["write"], step),
            pytest.raises(StorageError, match="mocl-dist gc"),
        ):
            make_room(Folder.at(folder))
        assert contents(folder) == before


@pytest.fixture
def small_disk(file, tmp_path, monkeypatch):
    """A results folder on a disk of 8 MB, with one unused stage of 2 MB."""
    if not is_isolated():
        pytest.skip("mounts a disk, which needs the namespace of `make test`")
    monkeypatch.setattr(folders, "RETRY_DELAYS", ())
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", tmp_path], check=True)
    try:
        out = shutil.copytree(file.parent / "plain", tmp_path / "out")
        Store(Folder.at(out / "stages")).put(UNUSED, "weights.safetensors", bytes(2_000_000), {})
        yield out
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill_disk(out, leaving):
    free = shutil.disk_usage(out).free
    (out.parent / "other").write_bytes(bytes(free - leaving))


def copy_half_as_874e50b_did(folder):
    (folder / "earlier/1").mkdir(parents=True)
    (folder / "earlier/moving").write_text("1")
    shutil.copy(folder / "optuna.log", folder / "earlier/1")
    shutil.copytree(folder / "tables", folder / "earlier/1/tables")
    (folder / "earlier/1/tables/.runs.parquet.0123abcd").write_bytes(b"left by a kill")


def test_gc_makes_room_for_a_changed_sweep_that_filled_the_disk(file, small_disk, capsys):
    out, before = small_disk, contents(small_disk / "tiny")
    sweep = ["sweep", file, "--out", out, "--workers", 0, *CHANGE]
    fill_disk(out, leaving=8 * os.statvfs(out).f_bsize)
    assert "No space left on device" in mocl(capsys, *sweep, expect=1)
    assert contents(out / "tiny") == before
    assert "1 unused" in mocl(capsys, "gc", out, "--delete")
    mocl(capsys, *sweep)
    assert contents(out / "tiny/earlier/1") == before and summary(out / "tiny")["state"] == "finished"


@pytest.mark.parametrize("change", [[], CHANGE])
def test_gc_and_either_sweep_recover_from_a_half_copy_on_a_full_disk(file, small_disk, capsys, change):
    out, before = small_disk, predictions(small_disk / "tiny")
    copy_half_as_874e50b_did(out / "tiny")
    shutil.rmtree(out / "stages/users")
    (out / ".mocl-dist-id").unlink()
    fill_disk(out, leaving=0)
    assert "1 unused" in mocl(capsys, "gc", out, "--delete", "--not-shared")
    mocl(capsys, "sweep", file, "--out", out, "--workers", 0, *change)
    assert predictions(out / ("tiny/earlier/1" if change else "tiny")) == before
    assert len(list(out.glob("tiny/earlier/*"))) == len(change[:1])


def test_a_sweep_that_has_no_room_even_to_begin_discards_the_half_copy(file, small_disk, capsys):
    out, before = small_disk, contents(small_disk / "tiny")
    copy_half_as_874e50b_did(out / "tiny")
    fill_disk(out, leaving=0)
    mocl(capsys, "sweep", file, "--out", out, "--workers", 0, *CHANGE, expect=1)
    assert contents(out / "tiny") == before and shutil.disk_usage(out).free > 0

"""The journal on a disk and in a bucket: what a save writes, and what is left of one that was cut off."""

from dataclasses import dataclass, field

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from mocl_dist.search.journal import Journal
from mocl_dist.store import Folder


@dataclass
class Bucket:
    """Like a bucket, it can only write whole files."""

    files: dict = field(default_factory=dict)
    written: int = 0
    is_local = False

    def read(self, name):
        return self.files.get(name)

    def write(self, name, data):
        self.files[name], self.written = data, self.written + len(data)

    def remove(self, folder):
        self.files = {name: data for name, data in self.files.items() if not name.startswith(f"{folder}/")}


def study_in(storage):
    return optuna.create_study(storage=storage, study_name="study", load_if_exists=True)


def add_trials(journal, count):
    study = study_in(journal.storage)
    for _ in range(count):
        trial = study.ask(dict.fromkeys("xy", FloatDistribution(0, 1)))
        study.tell(trial, trial.number)
        journal.save()


def values(storage):
    return [trial.value for trial in study_in(storage).trials]


def as_optuna_reads(path):
    return JournalStorage(JournalFileBackend(str(path)))


def test_a_disk_appends_to_a_file_of_optunas_own_and_optuna_reads_the_result(tmp_path):
    file = tmp_path / "optuna.log"
    study_in(as_optuna_reads(file)).optimize(lambda trial: trial.number, n_trials=2)
    before, inode = file.read_bytes(), file.stat().st_ino
    add_trials(Journal(Folder.at(tmp_path)), 3)
    assert file.read_bytes().startswith(before) and file.stat().st_ino == inode
    assert values(as_optuna_reads(file)) == [0, 1, 2, 3, 4]


def test_a_save_that_is_cut_off_anywhere_is_dropped_whole_and_the_next_mends_the_file(tmp_path):
    file, folder = tmp_path / "optuna.log", Folder.at(tmp_path)
    add_trials(Journal(folder), 2)
    saved = file.stat().st_size
    add_trials(Journal(folder), 1)
    whole = file.read_bytes()
    line_ends = [place for place in range(saved, len(whole)) if whole[place] == ord("\n")]
    for cut in [*line_ends, *(place + 1 for place in line_ends[:-1])]:
        file.write_bytes(whole[:cut])
        assert values(Journal(folder).storage) == [0, 1]
        add_trials(Journal(folder), 2)
        assert values(as_optuna_reads(file)) == [0, 1, 2, 3]


def test_a_bucket_keeps_every_trial_without_being_sent_the_whole_journal_each_time(tmp_path):
    bucket = Bucket()
    for count in range(7, 71, 7):  # the driver is killed after every seventh trial
        add_trials(Journal(bucket), 7)
        assert values(Journal(bucket).storage) == list(range(count))
    assert len(bucket.files) > 1
    Journal(bucket).merge_parts()
    ((name, whole),) = bucket.files.items()
    assert bucket.written < 4 * len(whole)
    (tmp_path / name).write_bytes(whole)
    assert values(as_optuna_reads(tmp_path / name)) == list(range(70))


@pytest.mark.parametrize("trials", [0, 1])
def test_the_parts_of_a_deleted_journal_are_not_read(trials):
    bucket = Bucket()
    add_trials(Journal(bucket), 2)
    del bucket.files["optuna.log"]
    assert bucket.files
    add_trials(Journal(bucket), trials)
    assert values(Journal(bucket).storage) == list(range(trials))


def test_a_journal_with_parts_goes_on_when_it_is_copied_to_a_disk(tmp_path):
    bucket, disk = Bucket(), Folder.at(tmp_path)
    add_trials(Journal(bucket), 2)
    for name, data in bucket.files.items():
        disk.write(name, data)
    add_trials(Journal(disk), 2)
    assert len(bucket.files) == 2 and values(as_optuna_reads(tmp_path / "optuna.log")) == [0, 1, 2, 3]

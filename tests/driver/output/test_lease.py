import json
import threading
import time

import pytest

from mocl_dist.driver.output import lease as leases
from mocl_dist.driver.output.lease import LEASE, Heartbeat, Lease, holding
from mocl_dist.errors import InputError, StorageError, WorkError
from mocl_dist.store import Folder


def beat_elsewhere(folder, **changes):
    Lease(folder.child("draft"), token="theirs").write()
    fields = json.loads(folder.child("draft").read(LEASE)) | {"host": "far", "process_space": "far"}
    folder.write(LEASE, json.dumps(fields | changes).encode())


@pytest.mark.parametrize("clock_ahead", [0, 3600])
def test_a_silent_driver_on_another_host_is_replaced(tmp_path, monkeypatch, clock_ahead):
    monkeypatch.setattr(leases, "SILENCE_SECONDS", 1)
    beat_elsewhere(folder := Folder.at(tmp_path), written=time.time() + clock_ahead)
    with holding(folder) as lease:
        assert lease.token.encode() in folder.read(LEASE)


def test_a_live_driver_on_another_host_keeps_its_place(tmp_path):
    beat_elsewhere(folder := Folder.at(tmp_path))
    threading.Timer(0.3, beat_elsewhere, [folder]).start()
    with pytest.raises(InputError, match=r"already running .* on far"), holding(folder):
        pass


def test_a_driver_that_was_taken_for_dead_gives_way(tmp_path):
    with holding(folder := Folder.at(tmp_path)) as lease:
        beat_elsewhere(folder)
        with pytest.raises(WorkError, match="taken over"):
            lease.renew()
    assert b"theirs" in folder.read(LEASE)


def test_a_driver_that_cannot_write_its_ending_does_not_seem_to_be_running(tmp_path, monkeypatch):
    def full(*_):
        raise StorageError("No space left on device")

    with holding(folder := Folder.at(tmp_path)):
        monkeypatch.setattr(Folder, "write", full)
    assert Heartbeat.read(folder) is None

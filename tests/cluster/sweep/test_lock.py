import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from skysweep.cluster.storage import open_storage
from skysweep.cluster.sweep.store import lock
from skysweep.core.errors import SkysweepError


@pytest.fixture
def storage(tmp_path):
    return open_storage(str(tmp_path))


def test_exactly_one_of_concurrent_drivers_acquires_the_lock(storage):
    def try_acquire(_):
        try:
            return lock.SweepLock(storage).__enter__()
        except SkysweepError:
            return None

    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(try_acquire, range(4)))
    winner.__exit__()
    assert not lock.has_live_driver(storage)


def test_lock_of_dead_remote_driver_expires_regardless_of_its_clock(storage, monkeypatch):
    assert lock.EXPIRY_S + lock.HEARTBEAT_INTERVAL_S < 15
    monkeypatch.setattr(lock, "EXPIRY_S", 0.5)
    dead = {"host": "far", "space": "far", "pid": 1, "held": True, "beat": 9, "time": time.time() + 3600}
    storage.write_json("claims/dead.json", dead)
    with lock.SweepLock(storage):
        assert storage.read("claims/dead.json") is None


def test_check_raises_after_the_lock_is_lost(storage, wait_for):
    def is_lock_lost():
        try:
            acquired.check()
        except SkysweepError:
            return True
        for name in storage.list():
            if name.endswith(".json"):
                storage.delete(name)

    with lock.SweepLock(storage) as acquired:
        wait_for(is_lock_lost)
        assert not storage.list()


def test_missing_directory_is_not_reported_as_another_driver(tmp_path):
    storage = open_storage(str(tmp_path / "sweep"))
    storage.write_json("sweep.json", {})
    with lock.SweepLock(storage) as acquired:
        (tmp_path / "sweep").rename(tmp_path / "moved")
        with pytest.raises(SkysweepError, match="was moved or deleted"):
            acquired.check()
    assert not (tmp_path / "sweep").exists()


def test_stop_request_during_acquisition_applies_and_a_stale_one_does_not(storage, wait_for):
    lock.request_stop(storage)
    with lock.SweepLock(storage) as acquired:
        assert not acquired.stop_requested
    storage.write_json("claims/dead.json", {"host": "far", "space": "far", "pid": 1, "held": True, "time": 0})
    with ThreadPoolExecutor(1) as pool:
        entering = pool.submit(lock.SweepLock(storage).__enter__)
        wait_for(lambda: len((storage / "claims").list()) > 1)
        lock.request_stop(storage)
        storage.delete("claims/dead.json")
    entering.result().__exit__()
    assert entering.result().stop_requested

from skysweep.cluster.storage import open_storage
from skysweep.cluster.tracking.sync_process import SyncProcess


def test_finish_reports_a_subprocess_whose_pipes_are_closed(tmp_path):
    sync_process = SyncProcess(open_storage(str(tmp_path)), "sweep-id")
    sync_process.close()
    assert "exited early" in sync_process.finish(1).error

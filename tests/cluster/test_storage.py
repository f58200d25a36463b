"""Files on S3 that change while they are read. Arrow requests a file's length, and then that many bytes."""

import http.server
import threading

import pytest

from skysweep.cluster import storage
from skysweep.core.errors import SkysweepError

OLD, NEW = b'{"format": 1, "beat": 9}', b'{"format": 1, "beat": 10000}'


class VersionedFileHandler(http.server.BaseHTTPRequestHandler):
    """Serves the next of `server.versions` for each request, repeating the last. None means a deleted file."""

    def do_HEAD(self):
        versions = self.server.versions
        content = versions.pop(0) if versions[1:] else versions[0]
        status, body = (404, b"<Error><Code>NoSuchKey</Code></Error>") if content is None else (200, content)
        if content and "Range" in self.headers:
            status, body = 206, content[: int(self.headers["Range"].rpartition("-")[2]) + 1]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def read_versions(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), VersionedFileHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "sweeper")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-secret")
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        storage._get_s3_filesystem.cache_clear()

        def read_versions(*versions):
            server.versions = list(versions)
            return storage.open_storage("s3://sweeps/first").read_json("claims/a.json")

        yield read_versions
        server.shutdown()
        storage._get_s3_filesystem.cache_clear()


def test_file_that_changes_during_read_is_not_reported_as_damaged(read_versions):
    assert read_versions(OLD, NEW) == {"beat": 10000}
    assert read_versions(NEW, OLD) == {"beat": 9}
    assert read_versions(OLD, None) is None
    with pytest.raises(SkysweepError, match="is damaged"):
        read_versions(NEW[:-3])

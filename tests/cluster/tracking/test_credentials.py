import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.cluster.submit.archive import Archive
from skysweep.cluster.submit.ray_job_backend import RayJobBackend
from skysweep.cluster.tracking.credentials import has_credentials, redact_credentials

SECRET_URIS = [
    "postgresql+psycopg://db/mlflow?user=bob&password=hunter2",
    "postgresql://bob:hun/ter2@db/mlflow",
    "postgresql://bob:hun@ter2@db/mlflow",
    "postgresql://bob:hun ter2@db/mlflow",
    "mssql+pyodbc://db/?odbc_connect=DRIVER={SQL Server};PWD=hunter2",
    "https://db?token=hunter2",
    "https://hunter2@db",
]


def render_job(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return json.dumps(RayJobBackend("127.0.0.1:1").submit("dry", Archive.pack("{}", {}), dry_run=True))


@pytest.mark.parametrize("uri", SECRET_URIS)
def test_secret_is_neither_printed_nor_sent_with_a_job(uri, monkeypatch):
    job, message = render_job(uri, monkeypatch), redact_credentials(f"cannot open {uri} today")
    assert "://db" in message and message.endswith(" today")
    assert not [text for text in (job, message) if "hun" in text or "ter2" in text]


@pytest.mark.parametrize("uri", ["postgresql://bob@db/mlflow?sslmode=require", "http://db:5000", "databricks"])
def test_uri_without_secret_is_sent_with_a_job(uri, monkeypatch):
    assert json.dumps(uri) in render_job(uri, monkeypatch)


@given(st.text(string.ascii_letters + string.punctuation, min_size=1))
def test_any_password_is_removed(password):
    for uri in (f"mysql://bob:{password}@db/mlflow", f"mysql://db/mlflow?password={password}"):
        assert has_credentials(uri) and redact_credentials(uri) == "mysql://db/mlflow"

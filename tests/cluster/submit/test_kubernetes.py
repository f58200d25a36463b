"""The job commands on a real API server."""

import http.server
import io
import json
import os
import ssl
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
import yaml

from skysweep.cluster.config import load_config
from skysweep.cluster.submit.archive import Archive
from skysweep.cluster.submit.kubernetes.backend import KubernetesBackend
from skysweep.core.errors import SkysweepError

from .network import HUB, poll_until
from .pods import mount_config_map

ARCHIVE = Archive.pack("{}", {})


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(plane):
    namespace = plane.create_namespace()
    namespace.install()
    return namespace


@pytest.fixture
def user(installed, skysweep, tmp_path):
    """Runs the command with only the chart's service account."""
    env = installed.create_submitter_env() | {"SKYSWEEP_HOME": str(tmp_path / "home")}

    def run(*arguments):
        return skysweep(*arguments, env=env, cwd=tmp_path)

    run.env = env
    return run


@pytest.fixture
def backend(installed, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", installed.create_submitter_env()["KUBECONFIG"])
    return KubernetesBackend()


def get_error_line(result):
    assert result.returncode == 1 and result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def test_missing_operator_is_reported(control_plane_without_crds, skysweep):
    if control_plane_without_crds.request("GET", "/apis/ray.io/v1").ok:
        pytest.fail("this test must come before those that install the CRDs")
    assert "install the KubeRay operator" in control_plane_without_crds.create_namespace().install(check=False).stderr
    assert "install the KubeRay operator" in get_error_line(
        skysweep("submit", "quick", env=control_plane_without_crds.admin)
    )


def test_config_and_files_are_sent_as_config_maps(user, installed, tmp_path):
    shell_metacharacters = "$(reboot) `id` '\"; ünï"
    (tmp_path / "mine.yaml").write_text(f"extends: quick\nscenario.name: {json.dumps(shell_metacharacters)}\n")
    (tmp_path / "table.bin").write_bytes(table := os.urandom(2_000_000))
    result = user("submit", "mine.yaml", "--name", "data", "--include", "table.bin", "--json")
    assert json.loads(result.stdout)["state"] == "pending", result.stderr

    job = installed.get("rayjobs/data")
    assert job["spec"]["entrypoint"] == "skysweep sweep sweep.json --name data"
    assert job["spec"]["clusterSelector"] == {"ray.io/cluster": "skysweep"}
    assert "reboot" not in json.dumps(job)
    pod = job["spec"]["submitterPodTemplate"]
    installed.request_json("POST", "pods", pod | {"metadata": {"name": "probe"}}, dryRun="All")
    (mounted := tmp_path / "mounted").mkdir()
    for source in pod["spec"]["volumes"][-1]["projected"]["sources"]:
        name = source["configMap"]["name"]
        assert installed.get(f"configmaps/{name}")["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
        mount_config_map(installed, name, mounted)
    zipfile.ZipFile(io.BytesIO(Archive.from_chunks(mounted).to_zip())).extractall(tmp_path / "job")
    assert (tmp_path / "job/table.bin").read_bytes() == table
    assert load_config(tmp_path / "job/sweep.json").trial == load_config(tmp_path / "mine.yaml").trial


def test_dry_run_prints_valid_manifests_and_creates_nothing(user, installed):
    printed = user("submit", "quick", "--name", "on", "--cluster", "own", "--dry-run").stdout
    assert installed.call("GET", "rayjobs/on").status_code == 404
    spec = next(yaml.safe_load_all(printed))["spec"]
    standing = installed.get("rayclusters/skysweep")["spec"]
    heads = [cluster["headGroupSpec"]["template"]["spec"] for cluster in (spec["rayClusterSpec"], standing)]
    assert heads[0]["volumes"] == heads[1]["volumes"]
    assert spec["backoffLimit"] == 3 and spec["shutdownAfterJobFinishes"]
    command = ["kubectl", "create", "--validate=strict", "--filename=-"]
    subprocess.run(command, input=printed, text=True, env=os.environ | installed.plane.admin, check=True)
    assert json.loads(user("status", "on", "--kube", "--json").stdout)["state"] == "pending"


def test_service_account_cannot_access_other_namespaces_or_secrets(user, plane, backend):
    other = plane.create_namespace()
    other.install()
    assert "forbidden" in get_error_line(user("submit", "quick", "--namespace", other.name))
    assert not other.get("rayjobs")["items"]
    with pytest.raises(SkysweepError, match="forbidden"):
        backend.api.get("secrets/skysweep")


def test_name_is_rejected_while_its_job_runs_and_reusable_afterwards(user, installed):
    assert user("submit", "quick", "--name", "twice").returncode == 0
    installed.set_status("rayjobs/twice", jobDeploymentStatus="Running", jobStatus="RUNNING")
    first = installed.get("rayjobs/twice")["metadata"]["uid"]
    assert "still running" in get_error_line(user("submit", "quick", "--name", "twice"))
    installed.set_status("rayjobs/twice", jobDeploymentStatus="Failed", reason="SubmissionFailed")
    assert "nothing to stop" in user("stop", "twice").stdout
    assert user("submit", "quick", "--name", "twice").returncode == 0
    assert installed.get("rayjobs/twice")["metadata"]["uid"] != first
    assert "twice: pending" in user("status", "--kube").stdout
    assert json.loads(user("stop", "twice", "--json").stdout)["state"] == "stopped"
    assert installed.call("GET", "rayjobs/twice").status_code == 404


def test_foreign_rayjob_is_not_modified(backend, installed):
    manifest = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "theirs"}, "spec": {}}
    installed.request_json("POST", "rayjobs", manifest)
    installed.set_status("rayjobs/theirs", jobDeploymentStatus="Complete")
    for action in (lambda: backend.submit("theirs", ARCHIVE), lambda: backend.stop("theirs")):
        with pytest.raises(SkysweepError, match="not a sweep"):
            action()


def test_job_state_follows_ray_job_status(backend, installed):
    backend.submit("judged", ARCHIVE)
    for stage, outcome, state in [
        ("Initializing", "", "pending"),
        ("Running", "SUCCEEDED", "running"),
        ("Retrying", "FAILED", "pending"),
        ("Complete", "SUCCEEDED", "succeeded"),
        ("Complete", "STOPPED", "stopped"),
        ("Complete", "RUNNING", "failed"),
        ("Failed", "SUCCEEDED", "failed"),
        ("ValidationFailed", "", "failed"),
    ]:
        installed.set_status("rayjobs/judged", jobDeploymentStatus=stage, jobStatus=outcome)
        assert backend.job("judged").state == state, (stage, outcome)


def test_pending_job_reports_unschedulable_submitter(backend, installed):
    job = backend.submit("stuck", ARCHIVE)[0]
    installed.set_status("rayjobs/stuck", jobDeploymentStatus="Running", rayClusterName="skysweep")
    add_submitter(installed, job, "stuck-pod")
    full = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient cpu"}
    installed.set_status("pods/stuck-pod", conditions=[full])
    assert backend.job("stuck").detail == "pod stuck-pod: Unschedulable: Insufficient cpu"


def test_running_job_reports_worker_issues(plane, monkeypatch):
    namespace = plane.create_namespace()
    namespace.install()
    monkeypatch.setenv("KUBECONFIG", namespace.create_submitter_env()["KUBECONFIG"])
    backend, cluster = KubernetesBackend(), namespace.get("rayclusters/skysweep")["spec"]
    backend.submit("held", ARCHIVE)
    namespace.set_status("rayjobs/held", jobDeploymentStatus="Running", jobStatus="RUNNING", rayClusterName="skysweep")

    def add_pod(name, kind, **status):
        labels = {"ray.io/cluster": "skysweep", "ray.io/node-type": kind}
        spec = cluster["headGroupSpec"]["template"]["spec"]
        namespace.request_json("POST", "pods", {"metadata": {"name": name, "labels": labels}, "spec": spec})
        namespace.set_status(f"pods/{name}", **status)

    def add_warning(kind, name, reason, message):
        subject = {"kind": kind, "name": name, "namespace": namespace.name}
        event = {"involvedObject": subject, "type": "Warning", "reason": reason, "message": message}
        namespace.request_json("POST", "events", event | {"metadata": {"name": name}})

    def pop_job_detail():
        (job,) = backend.jobs()
        namespace.request_json("DELETE", "pods")
        namespace.request_json("DELETE", "events")
        return job.detail

    def make_container_status(name, **state):
        return [{"name": name, "state": state, "image": "", "imageID": "", "ready": False, "restartCount": 0}]

    add_pod("fine", "worker", containerStatuses=make_container_status("ray", waiting={"reason": "ContainerCreating"}))
    assert pop_job_detail() == ""
    full = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no nvidia.com/gpu"}
    for name in ("a", "b", "c"):
        add_pod(name, "worker", conditions=[full])
    assert "accepts jobs; pod a and 2 more" in backend.check()
    assert pop_job_detail() == "pod a and 2 more: Unschedulable: no nvidia.com/gpu"
    add_pod(
        "a",
        "worker",
        initContainerStatuses=make_container_status("wait-gcs-ready", waiting={"reason": "ImagePullBackOff"}),
    )
    add_pod("b", "worker")
    add_warning("Pod", "b", "FailedMount", "no such share")
    assert pop_job_detail() == "pod a: ImagePullBackOff; pod b: FailedMount: no such share"
    add_pod(
        "head",
        "head",
        containerStatuses=make_container_status("autoscaler", terminated={"exitCode": 137, "reason": "OOMKilled"}),
    )
    with pytest.raises(SkysweepError, match=r"autoscaler ended with code 137 \(OOMKilled\), so no worker will start"):
        backend.check()
    assert pop_job_detail().startswith("pod head: container autoscaler")
    add_warning("Job", "held", "FailedCreate", "exceeded quota")
    assert pop_job_detail() == "the submitter: FailedCreate: exceeded quota"
    quota = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreateWorkerPod", "message": "exceeded quota"}
    namespace.set_status("rayclusters/skysweep", conditions=[quota | {"lastTransitionTime": "2027-01-01T00:00:00Z"}])
    assert pop_job_detail() == "cluster skysweep: FailedCreateWorkerPod: exceeded quota"

    with pytest.raises(SkysweepError, match="whose Service this job would replace"):
        KubernetesBackend(cluster="own").submit("skysweep", ARCHIVE)


def test_stop_waits_for_submitter_pod(backend, installed):
    add_submitter(installed, backend.submit("saving", ARCHIVE)[0], "saving-pod")
    installed.set_status("pods/saving-pod", phase="Running")
    with ThreadPoolExecutor() as threads, pytest.MonkeyPatch.context() as patch:
        patch.setattr("skysweep.cluster.submit.kubernetes.backend.GARBAGE_COLLECTION_TIMEOUT_S", 0)
        stopping = threads.submit(backend.stop, "saving")
        poll_until(lambda: installed.call("GET", "rayjobs/saving").status_code == 404)
        assert not wait([stopping], 1).done
        installed.request_json("DELETE", "pods/saving-pod")
        stopping.result()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backofLimit": 1}, "unknown field.*backofLimit"),
        ({"submissionMode": "Magic"}, "submissionMode"),
        ({"ttlSecondsAfterFinished": 5}, "shutdownAfterJobFinishes"),
        ({"backoffLimit": 1}, "clusterSelector rules out"),
        ({"clusterSelector": {"ray.io/cluster": "skysweep"}, "rayClusterSpec": {}}, "exactly one"),
    ],
)
def test_invalid_template_is_rejected_before_submission(backend, installed, change, message):
    template = json.loads(backend.chart["standing"])
    backend.chart["standing"] = json.dumps(template | {"spec": template["spec"] | change})
    with pytest.raises(SkysweepError, match=message):
        backend.submit("faulty", ARCHIVE)
    assert installed.call("GET", "rayjobs/faulty").status_code == 404


@pytest.mark.parametrize("name", ["a" * 48, "Upper", "1st", "under_score", "dash-", "a/b"])
def test_invalid_name_is_rejected_before_submission(backend, name):
    with pytest.raises(SkysweepError, match="at most 47"):
        backend.submit(name, ARCHIVE)


def test_check_validates_a_job_without_creating_it(backend, installed):
    before = installed.get("rayjobs")["items"]
    assert "accepts jobs" in backend.check()
    assert installed.get("rayjobs")["items"] == before


def test_trial_larger_than_every_worker_group_is_rejected(user):
    assert "10 x (4 CPU)" in get_error_line(user("submit", "quick", "compute.threads=5"))


def test_missing_or_ambiguous_chart_is_reported(plane, monkeypatch):
    namespace = plane.create_namespace()
    monkeypatch.setenv("KUBECONFIG", plane.admin["KUBECONFIG"])
    with pytest.raises(SkysweepError, match="chart is not installed"):
        KubernetesBackend(namespace=namespace.name).submit("a", ARCHIVE)
    namespace.install(release="plain")
    namespace.install("--set", "kueue.queue=research,ray.standing=false", release="queued")
    with pytest.raises(SkysweepError, match="--release as one of plain, queued"):
        KubernetesBackend(namespace=namespace.name).submit("a", ARCHIVE)
    KubernetesBackend(namespace=namespace.name, release="queued").submit("a", ARCHIVE)
    assert namespace.get("rayjobs/a")["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"


def test_invalid_kubeconfig_gives_one_line_error(plane, skysweep):
    valid_kubeconfig = Path(plane.admin["KUBECONFIG"]).read_text()
    faulty = plane.directory / "faulty"
    assert "no kubeconfig" in get_error_line(skysweep("status", "--kube", env={"KUBECONFIG": str(faulty)}))
    assert "nowhere" in get_error_line(skysweep("status", "--context", "nowhere", env=plane.admin))
    for text, message in [
        ("", "get-contexts"),
        ("{[", "get-contexts"),
        (valid_kubeconfig.replace('"token": "', '"token": "stale'), "log in again"),
        (valid_kubeconfig.replace(":6443", ":6444"), "no response"),
    ]:
        faulty.write_text(text)
        assert message in get_error_line(skysweep("status", "--kube", env={"KUBECONFIG": str(faulty)}))


def add_submitter(namespace, job, name, **spec):
    pod = job["spec"]["submitterPodTemplate"]
    namespace.request_json("POST", "pods", {"metadata": pod["metadata"] | {"name": name}, "spec": pod["spec"] | spec})


@pytest.fixture
def node_log(plane):
    """A node that serves one log, as the API server asks a kubelet for it. Append None to end it."""
    written = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            sent = 0
            while True:
                for index, line in list(enumerate(written))[sent:]:
                    if line is None:
                        return
                    self.wfile.write(f"2027-01-01T00:00:00.{index:09}Z {line}\n".encode())
                    sent += 1
                poll_until(lambda sent=sent: len(written) > sent)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.directory / "certs/apiserver.crt", plane.directory / "certs/apiserver.key")
    with http.server.ThreadingHTTPServer((HUB, 10250), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        node = {"metadata": {"name": "node"}, "status": {"addresses": [{"type": "InternalIP", "address": HUB}]}}
        plane.request("POST", "/api/v1/nodes", json=node).raise_for_status()
        yield written
        written.append(None)
        server.shutdown()


def test_follow_survives_api_server_restart_without_duplicate_lines(user, backend, installed, node_log):
    job = backend.submit("followed", ARCHIVE)[0]
    command = [Path(sys.executable).with_name("skysweep"), "logs", "followed", "--kube", "--follow"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | user.env, **pipes) as follower:
        try:
            assert "waiting for the KubeRay operator" in follower.stderr.readline()
            installed.plane.restart_api_server()  # drops the watch
            node_log.append("one")
            add_submitter(installed, job, "followed-pod", nodeName="node")
            installed.set_status("pods/followed-pod", phase="Running")
            installed.set_status("rayjobs/followed", jobDeploymentStatus="Running", jobStatus="RUNNING")
            assert follower.stdout.readline() == "one\n"
            installed.plane.restart_api_server()  # drops the log
            installed.set_status("rayjobs/followed", jobDeploymentStatus="Failed", message="log\nerror: why")
            node_log += ["twö", None]
            output, errors = follower.communicate(timeout=300)
        finally:
            follower.kill()
    assert (output, follower.returncode) == ("twö\n", 1)
    assert "retrying" in errors and errors.endswith("(error: why)\n")
    assert user("logs", "followed", "--kube").stdout == "one\ntwö\n"

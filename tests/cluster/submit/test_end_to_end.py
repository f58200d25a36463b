"""The installed chart's pods as local processes, from `submit` to a finished sweep in the chart's MLflow."""

import json
import re

import pytest
import requests

from .control_plane import CHART
from .network import poll_until
from .pods import Pods
from .sample_project import write_job_directory

HEAD = "skysweep-head-svc"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]


class Release:
    def __init__(self, namespace, pods):
        self.namespace, self.pods = namespace, pods
        self.token = {"Authorization": f"Bearer {pods.read_secret('skysweep', 'auth_token')}"}
        self.mlflow_url = f"http://{pods.get_address('skysweep-mlflow')}:5000"
        self.ray_url = f"http://{pods.get_address(HEAD)}:8265"

    def start_ray(self, *groups):
        """On an overloaded machine Ray's start-up times out, and the operator then replaces the pods."""
        cluster = self.namespace.get("rayclusters/skysweep")["spec"]
        workers = {group["groupName"]: group for group in cluster["workerGroupSpecs"] if group["groupName"] in groups}
        assert any(self._try_ray({HEAD: cluster["headGroupSpec"]} | workers) for _ in range(3)), self.pods.log(HEAD)

    def _try_ray(self, groups):
        nodes = {}

        def has_node_exited():
            return any(node.poll() is not None for node in nodes.values())

        for name, group in groups.items():
            nodes[name] = self.pods.start_ray(name, group, HEAD)
            poll_until(lambda name=name: has_node_exited() or "Ray runtime started" in self.pods.log(name))
            if has_node_exited():
                for started in nodes:
                    self.pods.kill(started)
                return False
        return True

    def start_submitter(self, name):
        template = self.namespace.get(f"rayjobs/{name}")["spec"]["submitterPodTemplate"]
        added = {"RAY_DASHBOARD_ADDRESS": f"{HEAD}:8265", "RAY_JOB_SUBMISSION_ID": f"{name}-abcde"}
        return self.pods.start(name, template, env=added)

    def get_job_status(self, name):
        return requests.get(f"{self.ray_url}/api/jobs/{name}-abcde", headers=self.token).json()["status"]

    def request_mlflow(self, method, path, **options):
        login = ("admin", self.pods.read_secret("skysweep", "mlflow-admin-password"))
        url = f"{self.mlflow_url}/api/2.0/mlflow/{path}"
        response = requests.request(method, url, auth=login, headers={"Host": "localhost:5000"}, **options)
        assert response.ok, response.text
        return response.json()

    def find_runs(self, sweep):
        """Return the parent run and its children."""
        found = self.request_mlflow("POST", "experiments/search", json={"max_results": 10})["experiments"]
        query = {"experiment_ids": [experiment["experiment_id"] for experiment in found]}
        runs = self.request_mlflow("POST", "runs/search", json=query)["runs"]
        (parent,) = [run for run in runs if run["info"]["run_name"] == sweep]
        child = {"key": "mlflow.parentRunId", "value": parent["info"]["run_id"]}
        return parent, [run for run in runs if child in run["data"]["tags"]]


@pytest.fixture(scope="module")
def release(plane, tmp_path_factory):
    namespace = plane.create_namespace()
    changes = "workerGroups.airsim.maxReplicas=1,ray.env.RAY_metrics_report_interval_ms=1000"  # the sweep is brief
    namespace.install("--values", CHART / "values-laptop.yaml", "--set", changes)
    pods = Pods(namespace, tmp_path_factory.mktemp("pods"))
    try:
        release = Release(namespace, pods)
        pods.start("skysweep-postgresql", namespace.get("statefulsets/skysweep-postgresql")["spec"]["template"])
        release.start_ray("cpu", "airsim")
        pods.start("skysweep-mlflow", namespace.get("deployments/skysweep-mlflow")["spec"]["template"])
        poll_until(lambda: requests.get(f"{release.mlflow_url}/health").ok)
        yield release
    finally:
        pods.close()


def get_latest_metrics(run):
    return {metric["key"]: metric["value"] for metric in run["data"]["metrics"]}


def test_ray_and_mlflow_reject_requests_without_credentials(release):
    assert requests.get(f"{release.ray_url}/api/jobs/").status_code == 401
    assert requests.get(f"http://{release.pods.get_address(HEAD)}:8080/metrics").status_code == 401
    url = f"{release.mlflow_url}/api/2.0/mlflow/experiments/get?experiment_id=0"
    for login in (None, ("admin", "password1234")):
        assert requests.get(url, auth=login, headers={"Host": "skysweep-mlflow:5000"}).status_code == 401


def test_submitted_sweep_runs_on_simulator_group_and_is_tracked(release, skysweep):
    small = "stop.env_steps=16 ppo.batch=16 ppo.minibatch=16 evaluation.episodes=2 evaluation.pictures=false"
    small += " detector=truth evaluation.detector=truth scenario.max_steps=3 sweep.seeds=1"
    arguments = ["smoke", "simulator=airsim", "airsim.instances=2", *small.split(), "--name", "flown"]
    sent = skysweep("submit", *arguments, env=release.namespace.create_submitter_env())
    assert sent.returncode == 0, sent.stderr

    submitter, exported = release.start_submitter("flown"), {HEAD: "", "airsim": ""}
    dashboard = (CHART / "files/dashboard.yaml").read_text()
    # The first is a label. Ray exports a counter only once it has counted, and no simulator fails here.
    charted = set(re.findall(r"\bray_\w+", dashboard)) - {"ray_io_cluster", "ray_skysweep_airsim_restarts_total"}

    def scrape_until_done():
        for pod in exported:
            exported[pod] += requests.get(f"http://{release.pods.get_address(pod)}:8080", headers=release.token).text
        return submitter.poll() is not None

    poll_until(scrape_until_done, 1000, poll_interval_s=3)
    assert (submitter.returncode, release.get_job_status("flown")) == (0, "SUCCEEDED"), release.pods.log("flown")
    parent, trials = release.find_runs("flown")
    assert [run["info"]["status"] for run in (parent, *trials)] == ["FINISHED"] * 3
    for trial in trials:
        assert get_latest_metrics(trial)["sim/frames_per_s"] > 0 and "eval/success_rate" in get_latest_metrics(trial)
        stored = release.request_mlflow("GET", "artifacts/list", params={"run_id": trial["info"]["run_id"]})["files"]
        assert "model" in [file["path"] for file in stored]
    assert release.request_mlflow("GET", "model-versions/search")["model_versions"]
    assert re.search(r"^ray_skysweep_airsim_frames_total\S* [1-9]", exported["airsim"], re.MULTILINE)
    assert charted <= set(re.findall(r"^\w+", "".join(exported.values()), re.MULTILINE))


def test_sweep_resumes_automatically_on_new_head(release, skysweep, tmp_path):
    arguments = ["count.yaml", "gate=/shared/gate", "--name", "lost"]
    sent = skysweep(
        "submit", *arguments, env=release.namespace.create_submitter_env(), cwd=write_job_directory(tmp_path)
    )
    assert sent.returncode == 0, sent.stderr
    submitter, claim = release.start_submitter("lost"), release.pods.get_claim_path("skysweep-shared")
    storage = {"SKYSWEEP_STORAGE": str(claim / "sweeps")}
    poll_until(
        lambda: (
            json.loads(skysweep("status", "lost", "--local", "--json", env=storage).stdout or "{}").get("steps", 0) > 3
        ),
        poll_interval_s=2,
    )

    for pod in (HEAD, "cpu", "airsim"):
        release.pods.kill(pod)
    (claim / "gate").touch()
    release.start_ray("cpu")
    if submitter.wait(500):  # on a slow machine it gives up on the head, and Kubernetes starts another
        assert release.start_submitter("lost").wait(500) == 0
    assert release.get_job_status("lost") == "SUCCEEDED", release.pods.log("lost")
    parent, (trial,) = release.find_runs("lost")
    assert parent["info"]["status"] == trial["info"]["status"] == "FINISHED"
    assert get_latest_metrics(trial)["eval/value"] == 42 and get_latest_metrics(trial)["eval/resumed_at"] > 0
    query = {"run_id": trial["info"]["run_id"], "metric_key": "train/value", "max_results": 10_000}
    steps = sorted(
        point["step"] for point in release.request_mlflow("GET", "metrics/get-history", params=query)["metrics"]
    )
    assert steps == list(range(1, len(steps) + 1))

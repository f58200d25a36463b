"""Installing, upgrading and uninstalling the chart on a real API server."""

import json

import pytest
import yaml

from .control_plane import CHART

VALUES = ["values.yaml", "values-laptop.yaml", "values-gpu-airsim.yaml"]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("values", VALUES)
def test_values_install_upgrade_and_pass_restricted_admission(plane, values):
    namespace = plane.create_namespace()
    namespace.install("--values", CHART / values)
    secret = namespace.get("secrets/skysweep")["data"]
    namespace.install("--values", CHART / values, "--set", "image.tag=next")
    assert namespace.get("secrets/skysweep")["data"] == secret

    cluster = namespace.get("rayclusters/skysweep")["spec"]
    assert cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["image"] == "skysweep:next"
    own = json.loads(namespace.get("configmaps/skysweep-jobs")["data"]["own"])["spec"]
    pods = [
        *(pod for spec in (cluster, own["rayClusterSpec"]) for pod in list_ray_pods(spec)),
        own["submitterPodTemplate"],
        namespace.get("deployments/skysweep-mlflow")["spec"]["template"],
        namespace.get("statefulsets/skysweep-postgresql")["spec"]["template"],
        *yaml.safe_load_all(namespace.run_helm("get", "hooks", "skysweep").stdout),
    ]
    for pod in pods:
        namespace.request_json(
            "POST", "pods", pod | {"metadata": {"name": "probe"}}, dryRun="All", fieldValidation="Strict"
        )
    del pods[0]["spec"]["securityContext"]
    assert namespace.call("POST", "pods", pods[0] | {"metadata": {"name": "probe"}}, dryRun="All").status_code == 403


def list_ray_pods(cluster):
    """With the container that the operator adds to the head."""
    head = cluster["headGroupSpec"]["template"]
    security = cluster["autoscalerOptions"]["securityContext"]
    head["spec"]["containers"].append({"name": "autoscaler", "image": "same", "securityContext": security})
    return [head, *(group["template"] for group in cluster["workerGroupSpecs"])]


def test_upgrade_keeps_replicas_and_uninstall_keeps_data(plane):
    namespace = plane.create_namespace()
    namespace.install()
    scaled = [
        {"op": "replace", "path": "/spec/workerGroupSpecs/1/replicas", "value": 7},
        {"op": "replace", "path": "/spec/workerGroupSpecs/1/scaleStrategy", "value": {"workersToDelete": ["a"]}},
    ]
    namespace.request_json("PATCH", "rayclusters/skysweep", scaled, fieldManager="autoscaler")
    namespace.install("--set", "mlflow.workers=3")
    namespace.install("--reset-then-reuse-values", "--set", "image.tag=next", "--force-conflicts")
    assert namespace.get("rayclusters/skysweep")["spec"]["workerGroupSpecs"][1]["replicas"] == 7

    def get_persistent_state():
        claims = namespace.get("persistentvolumeclaims")["items"]
        return [claim["metadata"]["uid"] for claim in claims], namespace.get("secrets/skysweep")["data"]

    before = get_persistent_state()
    namespace.run_helm("uninstall", "skysweep")
    assert not namespace.get("rayclusters")["items"]
    namespace.install()
    assert get_persistent_state() == before and len(before[0]) == 2

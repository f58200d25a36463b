"""What the chart renders: one value set, one behaviour checked."""

import json
import os
import subprocess
from importlib.metadata import version

import pytest
import yaml

from skysweep.cluster.config import load_config
from skysweep.cluster.ray.simulators import get_pool_bundles
from skysweep.cluster.sweep import resources as fit
from skysweep.cluster.telemetry import OFFLINE_ENV

from .control_plane import CHART
from .network import poll_until, require_programs


def run_helm_template(*settings, options=()):
    require_programs("helm")
    command = ["helm", "template", "skysweep", CHART, *options, *(f"--set={setting}" for setting in settings)]
    return subprocess.run(command, capture_output=True, text=True)


def render_chart(*settings, options=()):
    result = run_helm_template(*settings, options=options)
    assert result.returncode == 0, result.stderr
    return {f"{m['kind']}/{m['metadata']['name']}": m for m in yaml.safe_load_all(result.stdout) if m}


def get_groups(spec):
    return {group["groupName"]: group for group in spec["workerGroupSpecs"]}


def get_container(group):
    return group["template"]["spec"]["containers"][0]


def get_env(group):
    return {item["name"]: item.get("value") for item in get_container(group)["env"]}


def get_dedicated_job(manifests):
    return json.loads(manifests["ConfigMap/skysweep-jobs"]["data"]["own"])


def test_chart_versions_match_package():
    cluster = render_chart()["RayCluster/skysweep"]["spec"]
    assert cluster["rayVersion"] == version("ray")
    assert get_container(cluster["headGroupSpec"])["image"] == f"skysweep:{version('skysweep')}"


def test_telemetry_is_disabled_in_all_pods():
    manifests = render_chart()
    for pod in (
        manifests["RayCluster/skysweep"]["spec"]["headGroupSpec"],
        manifests["Deployment/skysweep-mlflow"]["spec"],
    ):
        for name in ("RAY_USAGE_STATS_ENABLED", "MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI"):
            assert get_env(pod)[name] == OFFLINE_ENV[name]


def test_head_reads_group_resources_and_cpu_sweeps_start_no_gpu_pod(tmp_path, monkeypatch):
    manifests = render_chart(options=["--values", CHART / "values-gpu-airsim.yaml"])
    cluster = manifests["RayCluster/skysweep"]["spec"]
    assert get_groups(cluster)["airsim"]["resources"] == {"airsim": "2", "CPU": "0", "GPU": "0"}
    assert get_container(get_groups(cluster)["gpu"])["resources"]["limits"]["nvidia.com/gpu"] == "1"
    for name, path in get_env(cluster["headGroupSpec"]).items():
        if name.endswith("_FILE"):
            (tmp_path / name).write_text(manifests["ConfigMap/skysweep-jobs"]["data"][os.path.basename(path)])
            monkeypatch.setenv(name, str(tmp_path / name))
    assert get_pool_bundles([load_config("airsim").trial], 1) == [{"airsim": 1}] * 4
    for override, concurrency in [("sweep.seeds=40", 40), ("sweep.resources={memory: 4000000000}", 20)]:
        experiment = load_config("smoke", ["sweep.seeds=40", override])
        assert fit.compute_concurrency(experiment, fit.list_cluster_nodes()) == concurrency

    tested = [name for name in manifests if name.startswith("Pod/")]
    assert tested == ["Pod/skysweep-test", "Pod/skysweep-test-gpu"]
    assert manifests[tested[1]]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"


def test_replica_limits_do_not_change_pod_templates():
    def render_hashed_spec(*settings):
        spec = render_chart(*settings)["RayCluster/skysweep"]["spec"]
        for group in spec["workerGroupSpecs"]:
            del group["replicas"], group["minReplicas"], group["maxReplicas"]
        return spec

    raised = [f"workerGroups.{name}.maxReplicas=20" for name in ("cpu", "gpu", "airsim")]
    assert render_hashed_spec() == render_hashed_spec(*raised, "workerGroups.cpu.minReplicas=2")


def test_network_policy_allows_head_to_reach_api_server():
    manifests = render_chart()
    policy = manifests["NetworkPolicy/skysweep-autoscaler"]["spec"]
    (rule,) = policy["egress"]
    assert "to" not in rule and [port["port"] for port in rule["ports"]] == [443, 6443, 8443, 16443]
    labels = manifests["RayCluster/skysweep"]["spec"]["headGroupSpec"]["template"]["metadata"]["labels"]
    assert policy["podSelector"]["matchLabels"] == labels | {"ray.io/node-type": "head"}


@pytest.mark.slow
def test_autoscaler_is_restarted_after_exit(tmp_path):
    options = render_chart("ray.autoscaler.memory=2Gi")["RayCluster/skysweep"]["spec"]["autoscalerOptions"]
    assert options["resources"]["limits"]["memory"] == "2Gi"
    failing = {"KUBERAY_GEN_AUTOSCALER_START_CMD": "mkdir first second/absent"}
    with subprocess.Popen(["bash", "-c", "--", *options["args"]], env=os.environ | failing, cwd=tmp_path) as sidecar:
        try:
            for _ in range(2):
                poll_until(lambda: (tmp_path / "first").rmdir() or True)
        finally:
            sidecar.terminate()
    assert (
        "args" not in render_chart("ray.autoscaler.restart=false")["RayCluster/skysweep"]["spec"]["autoscalerOptions"]
    )


def test_job_pods_are_evicted_from_lost_node_in_time_to_retry():
    toleration = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "tolerationSeconds": 5}
    spec = get_dedicated_job(render_chart(options=["--set-json", f"ray.head.tolerations={json.dumps([toleration])}"]))[
        "spec"
    ]
    for pod in (spec["submitterPodTemplate"], spec["rayClusterSpec"]["headGroupSpec"]["template"]):
        seconds = {item["key"].rpartition("/")[2]: item["tolerationSeconds"] for item in pod["spec"]["tolerations"]}
        assert seconds == {"not-ready": 5, "unreachable": 20}


def test_custom_worker_group_preserves_strings_and_numbers(tmp_path):
    text = 'a: "b" {{ c }}\n# d'
    group = {"maxReplicas": 2, "cpu": 64, "memory": "1Ti", "env": {"TEXT": text, "BIG": 10_000_000, "ON": True}}
    (tmp_path / "values.json").write_text(json.dumps({"workerGroups": {"big": group | {"nodeSelector": {"a": "on"}}}}))
    manifests = render_chart(options=["--values", tmp_path / "values.json"])
    for spec in (manifests["RayCluster/skysweep"]["spec"], get_dedicated_job(manifests)["spec"]["rayClusterSpec"]):
        assert get_env(get_groups(spec)["big"]).items() >= {"TEXT": text, "BIG": "10000000", "ON": "true"}.items()
        assert get_groups(spec)["big"]["template"]["spec"]["nodeSelector"] == {"a": "on"}
        assert "TEXT" not in get_env(get_groups(spec)["cpu"])


def test_s3_and_external_mlflow_render_no_stateful_resources():
    manifests = render_chart(
        "storage.s3.uri=s3://lab/uav/,storage.s3.endpoint=http://s3.lab:8333,storage.s3.credentialsSecret=s3",
        "mlflow.external.uri=http://mlflow.lab,mlflow.external.credentialsSecret=login",
    )
    assert not [name for name in manifests if name.startswith(("Persistent", "StatefulSet", "Deployment"))]
    worker = get_groups(manifests["RayCluster/skysweep"]["spec"])["cpu"]
    assert get_env(worker)["SKYSWEEP_STORAGE"] == "s3://lab/uav/sweeps"
    assert get_env(worker)["MLFLOW_TRACKING_URI"] == "http://mlflow.lab"
    assert "MLFLOW_TRACKING_USERNAME" not in get_env(worker)
    assert [source["secretRef"]["name"] for source in get_container(worker)["envFrom"]] == ["s3", "login"]
    outward = manifests["NetworkPolicy/skysweep-default"]["spec"]["egress"][-1]
    assert [port["port"] for port in outward["ports"]] == [443, 6443, 8333, 80]


def test_empty_peer_list_allows_no_ingress():
    policies = render_chart(options=["--set-json", "networkPolicy.prometheus=[]"])
    rules = policies["NetworkPolicy/skysweep-ray"]["spec"]["ingress"]
    assert len(rules) == 2 and all(rule["from"] for rule in rules)


@pytest.mark.slow
def test_queued_job_has_fixed_size_unless_elastic():
    fixed = get_dedicated_job(render_chart("kueue.queue=research"))["spec"]["rayClusterSpec"]
    assert not fixed["enableInTreeAutoscaling"] and get_groups(fixed)["cpu"]["replicas"] == 10
    elastic = get_dedicated_job(render_chart("kueue.queue=research,kueue.elastic=true"))
    assert elastic["spec"]["rayClusterSpec"]["enableInTreeAutoscaling"]
    assert elastic["metadata"]["annotations"] == {"kueue.x-k8s.io/elastic-job": "true"}


def test_pod_monitors_require_their_crd_and_send_token():
    assert "PodMonitor/skysweep-head" not in render_chart()
    manifests = render_chart("existingSecret=mine", options=["--api-versions", "monitoring.coreos.com/v1"])
    assert "Secret/skysweep" not in manifests
    ports = {port["name"] for port in get_container(manifests["RayCluster/skysweep"]["spec"]["headGroupSpec"])["ports"]}
    for endpoint in manifests["PodMonitor/skysweep-head"]["spec"]["podMetricsEndpoints"]:
        assert endpoint["port"] in ports
        assert endpoint["authorization"]["credentials"] == {"name": "mine", "key": "auth_token"}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("workerGroups.cpu.maxReplica=3", "maxReplica"),
        ("workerGroups.cpu.cpu=500m", "cpu"),
        ("workerGroups.cpu.memory=8GB", "memory"),
        ("workerGroups.cpu.minReplicas=11", "minReplicas exceeds"),
        ("workerGroups.cpu.maxReplicas=0", "give one group"),
        ("storage.s3.uri=bucket", "uri"),
        ("mlflow.external.uri=https://user:password@mlflow.lab", "uri"),
    ],
)
def test_invalid_values_are_rejected(setting, message):
    result = run_helm_template(setting)
    assert result.returncode and message in result.stderr

"""A sweep's manifests: the installed chart's RayJob, completed, and the ConfigMaps that carry the archive."""

import base64
import copy
import re
import secrets
from collections.abc import Iterator, Mapping

from ....core.errors import SkysweepError
from ..archive import CONFIG_FILE, Archive
from ..job import build_entrypoint
from .api_client import Manifest

SWEEP_LABEL = "skysweep/sweep"
ATTEMPT_LABEL = "skysweep/submission"
ARCHIVE_DIRECTORY = "/archive"
CHUNK_BYTES = 900_000  # a ConfigMap is limited to 1 MiB
MAX_BYTES = 32 << 20  # the archive is stored in etcd
MAX_NAME_LENGTH = 47


def check_name(name: str) -> None:
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name):
        raise SkysweepError(
            f"{name}: on Kubernetes a name has at most {MAX_NAME_LENGTH} lower-case letters, digits and inner dashes, "
            "and starts with a letter"
        )


def build_manifests(template: Manifest, namespace: str, name: str, archive: Archive) -> tuple[Manifest, list[Manifest]]:
    """Return the RayJob and its ConfigMaps."""
    check_name(name)
    if (size := len(archive.config) + len(archive.files)) > MAX_BYTES:
        raise SkysweepError(
            f"the job's files compress to {size >> 20} MiB, over the limit of {MAX_BYTES >> 20} MiB on Kubernetes; "
            "refer to weights as a run, or add them to the cluster's image"
        )
    # An earlier submission's pods and ConfigMaps may still exist under the same sweep name.
    attempt = secrets.token_hex(4)
    labels = {SWEEP_LABEL: name, ATTEMPT_LABEL: attempt}
    config_maps = [
        _build_config_map({"name": f"{name}-{attempt}-{index}", "namespace": namespace, "labels": labels}, file, data)
        for index, (file, data) in enumerate(archive.to_chunks(CHUNK_BYTES).items())
    ]
    job = copy.deepcopy(template)
    job["metadata"] |= {"name": name, "namespace": namespace, "labels": job["metadata"]["labels"] | labels}
    job["spec"]["entrypoint"] = entrypoint = build_entrypoint(name, archive)
    pod = job["spec"]["submitterPodTemplate"]
    pod["metadata"]["labels"] |= labels
    sources = [{"configMap": {"name": config_map["metadata"]["name"]}} for config_map in config_maps]
    pod["spec"].setdefault("volumes", []).append({"name": "archive", "projected": {"sources": sources}})
    container = pod["spec"]["containers"][0]
    container.setdefault("volumeMounts", []).append(
        {"name": "archive", "mountPath": ARCHIVE_DIRECTORY, "readOnly": True}
    )
    container["command"] = ["python", "-m", "skysweep.cluster.submit.submitter", ARCHIVE_DIRECTORY, entrypoint]
    if error := next(_find_spec_errors(job["spec"]), None):
        raise SkysweepError(f"the chart's job template: {error}; correct the chart's values and upgrade it")
    return job, config_maps


def _build_config_map(metadata: Manifest, file: str, data: bytes) -> Manifest:
    if file.startswith(CONFIG_FILE):
        content = {"data": {file: data.decode()}}
    else:
        content = {"binaryData": {file: base64.b64encode(data).decode()}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, **content}


def _find_spec_errors(spec: Mapping) -> Iterator[str]:
    """Yield the errors in `spec` that the API server accepts but the operator rejects."""
    if spec.get("submissionMode") != "K8sJobMode":
        yield "submissionMode must be K8sJobMode"
    if (spec.get("ttlSecondsAfterFinished") or spec.get("suspend")) and not spec.get("shutdownAfterJobFinishes"):
        yield "ttlSecondsAfterFinished and suspend need shutdownAfterJobFinishes"
    if ("clusterSelector" in spec) == ("rayClusterSpec" in spec):
        yield "it needs exactly one of clusterSelector and rayClusterSpec"
    if "clusterSelector" in spec and (spec.get("backoffLimit") or spec.get("suspend")):
        yield "clusterSelector rules out backoffLimit and suspend"
    for group in spec.get("rayClusterSpec", {}).get("workerGroupSpecs", []):
        if group["minReplicas"] > group["maxReplicas"]:
            yield f"{group['groupName']}: minReplicas exceeds maxReplicas"
        if group.get("resources") and {"num-cpus", "num-gpus", "memory", "resources"} & set(group["rayStartParams"]):
            yield f"{group['groupName']}: resources are given twice, also in rayStartParams"

"""Submitting, following and stopping RayJobs in one namespace."""

import contextlib
import dataclasses
import functools
import json
import os
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ....core.errors import SkysweepError
from ..archive import Archive
from ..job import Job, NoSuchJobError, Notify, State, UnreachableError, make_active_job_error, wait_until
from . import manifests, pod_diagnostics
from .api_client import KubernetesApi, KubernetesApiError, Manifest
from .manifests import ATTEMPT_LABEL, SWEEP_LABEL

if TYPE_CHECKING:
    from ...config import Experiment

TEMPLATE_FORMAT = "2"
TEMPLATE_LABELS = "app.kubernetes.io/part-of=skysweep,app.kubernetes.io/component=jobs"
RELEASE_LABEL = "app.kubernetes.io/instance"
RECONNECT_TIMEOUT_S = 300
DELETION_TIMEOUT_S = 120
GARBAGE_COLLECTION_TIMEOUT_S = 10
REPORT_INTERVAL_S = 10


class KubernetesBackend:
    def __init__(
        self,
        context: str | None = None,
        namespace: str | None = None,
        release: str | None = None,
        cluster: str | None = None,
    ) -> None:
        """`cluster` is `own` or `standing`; the default is the chart's."""
        self.api = KubernetesApi(context, namespace)
        self._release = release
        self._cluster = cluster

    def __str__(self) -> str:
        return f"Kubernetes, namespace {self.api.namespace}"

    @functools.cached_property
    def chart(self) -> dict[str, str]:
        """The data of the installed chart's ConfigMap of job templates."""
        found = {
            config_map["metadata"]["labels"][RELEASE_LABEL]: config_map["data"]
            for config_map in self.api.list_resources("configmaps", TEMPLATE_LABELS)
        }
        matches = [data for release, data in found.items() if self._release in (None, release)]
        if not found:
            self.api.call("GET", "rayjobs", limit="1")  # raises if the operator is missing, which is the root cause
            raise SkysweepError(f"{self}: skysweep's chart is not installed; install it, or pass another --namespace")
        if len(matches) != 1:
            raise SkysweepError(
                f"{self}: expected --release as one of {', '.join(sorted(found))}, got {self._release!r}"
            )
        if matches[0].get("format") != TEMPLATE_FORMAT:
            raise SkysweepError(f"{self}: the chart is from another version of skysweep; use matching versions")
        return matches[0]

    def check(self) -> str:
        template = self._load_template()
        job, config_maps = manifests.build_manifests(
            template, self.api.namespace, f"check-{os.getpid()}", Archive.pack("{}", {})
        )
        for manifest in (job, *config_maps):
            self.api.create(manifest, dry_run=True)
        shared_cluster = _get_shared_cluster(template)
        found = list(pod_diagnostics.find_cluster_issues(self.api, shared_cluster)) if shared_cluster else []
        if errors := [issue for issue in found if not issue.is_transient]:
            raise SkysweepError(f"{self}: {pod_diagnostics.summarize_issues(errors)}")
        return f"{self}, accepts jobs" + (f"; {pod_diagnostics.summarize_issues(found)}" if found else "")

    def check_fit(self, experiment: Experiment) -> None:
        from ...sweep import resources

        resources.check_trials(
            experiment, resources.parse_node_types(self.chart["nodes"]), self.chart["airsim-resource"]
        )

    def submit(self, name: str, archive: Archive, dry_run: bool = False) -> list[dict[str, Any]]:
        job, config_maps = manifests.build_manifests(self._load_template(), self.api.namespace, name, archive)
        if "rayClusterSpec" in job["spec"] and self.api.get(f"rayclusters/{name}"):
            raise SkysweepError(
                f"{name}: names a RayCluster, whose Service this job would replace; choose another --name"
            )
        existing = self._find_rayjob(name)
        if existing and not _to_job(existing).has_ended:
            raise make_active_job_error(_to_job(existing), self)
        try:
            self.api.create(job, dry_run=True)
        except KubernetesApiError as error:
            if error.status != 409:  # the server validates the manifest before it checks the name
                raise
        if not dry_run:
            if existing:
                self._delete_rayjob(existing)
            self._create_resources(job, config_maps)
        return [job, *config_maps]

    def job(self, name: str) -> Job:
        return self._build_job_status(self._get_rayjob(name))

    def jobs(self) -> list[Job]:
        return [self._build_job_status(rayjob) for rayjob in self.api.list_resources("rayjobs", SWEEP_LABEL)]

    def read_logs(self, name: str) -> Iterator[str]:
        rayjob = self._get_rayjob(name)
        if not (pod := self._find_submitter_pod(rayjob)):
            job = self._build_job_status(rayjob)
            raise SkysweepError(f"{name}: has no output; it is {job.state} ({job.detail or 'no pod remains'})")
        for _, text in self._read_pod_log(pod, follow=False):
            yield text

    def follow(self, name: str, notify: Notify) -> Iterator[str]:
        self._get_rayjob(name)
        ended = threading.Event()
        threading.Thread(target=self._report_issues, args=(name, notify, ended), daemon=True).start()
        try:
            yield from self._iterate_output(name, notify)
        finally:
            ended.set()

    def _report_issues(self, name: str, notify: Notify, ended: threading.Event) -> None:
        """Runs in a separate thread, because a sweep that waits for a worker prints nothing."""
        reported = ""
        while not ended.is_set():
            with contextlib.suppress(SkysweepError):  # `_iterate_output` reports these
                job = self.job(name)
                if job.detail not in ("", reported) and not (job.has_ended or ended.is_set()):
                    notify(job.detail)
                reported = job.detail
            ended.wait(REPORT_INTERVAL_S)

    def _iterate_output(self, name: str, notify: Notify) -> Iterator[str]:
        last_timestamps: dict[str, str] = {}  # each pod's latest timestamp
        last_response_time, is_disconnected = time.monotonic(), False
        while True:
            try:
                rayjob = self._get_rayjob(name)
                last_response_time = time.monotonic()
                if pod := self._find_submitter_pod(rayjob):
                    yield from self._read_new_lines(pod, last_timestamps)
                if _to_job(rayjob).has_ended:
                    return
                self.api.wait_for_change("rayjobs", rayjob, timeout_s=3)  # pod changes do not update the RayJob
                is_disconnected = False
            except (UnreachableError, KubernetesApiError) as error:
                # An API server that has just restarted rejects all requests until it has loaded its roles.
                is_disconnected |= isinstance(error, UnreachableError)
                if not is_disconnected or time.monotonic() - last_response_time > RECONNECT_TIMEOUT_S:
                    raise
                notify(f"{error}; retrying")
                time.sleep(2)

    def stop(self, name: str) -> None:
        self._delete_rayjob(self._get_rayjob(name))

    def _load_template(self) -> Manifest:
        cluster = self._cluster or self.chart["default"]
        if cluster not in self.chart:
            raise SkysweepError(f"{self}: the chart has ray.standing off; pass --cluster own")
        template = json.loads(self.chart[cluster])
        shared_cluster = _get_shared_cluster(template)
        if shared_cluster and not self.api.get(f"rayclusters/{shared_cluster}"):
            raise SkysweepError(
                f"{self}: the RayCluster {shared_cluster} does not exist; upgrade the chart, or pass --cluster own"
            )
        return template

    def _create_resources(self, job: Manifest, config_maps: list[Manifest]) -> None:
        """Create the RayJob first, so that it can own the ConfigMaps. Its submitter pod waits until they mount."""
        try:
            created = self.api.create(job)
        except KubernetesApiError as error:
            if error.status == 409:
                raise make_active_job_error(Job(job["metadata"]["name"], "pending"), self) from None
            raise
        owner = {key: job[key] for key in ("apiVersion", "kind")} | {
            key: created["metadata"][key] for key in ("name", "uid")
        }
        try:
            for config_map in config_maps:
                config_map["metadata"]["ownerReferences"] = [owner]
                self.api.create(config_map)
        except BaseException:
            self._delete_rayjob(created)
            raise

    def _delete_rayjob(self, rayjob: Manifest) -> None:
        """The operator sends the sweep SIGTERM and removes the RayJob. The submitter exits with the sweep."""
        name, uid = rayjob["metadata"]["name"], rayjob["metadata"]["uid"]
        self.api.call("DELETE", f"rayjobs/{name}", {"preconditions": {"uid": uid}, "propagationPolicy": "Background"})
        if not wait_until(
            lambda: (self.api.get(f"rayjobs/{name}") or {}).get("metadata", {}).get("uid") != uid, DELETION_TIMEOUT_S
        ):
            raise SkysweepError(f"{name}: its RayJob is still being deleted; check that the KubeRay operator runs")
        labels = _get_submitter_selector(rayjob)
        if not wait_until(
            lambda: all(pod["status"]["phase"] != "Running" for pod in self._list_pods(labels)), DELETION_TIMEOUT_S
        ):
            raise SkysweepError(f"{name}: its submitter still runs {DELETION_TIMEOUT_S} s after the stop request")
        # Until it is garbage-collected, the operator would mistake the submitter for that of a new job of this name.
        wait_until(lambda: not self._list_pods(labels), GARBAGE_COLLECTION_TIMEOUT_S)

    def _find_rayjob(self, name: str) -> Manifest | None:
        manifests.check_name(name)
        rayjob = self.api.get(f"rayjobs/{name}")
        if rayjob and SWEEP_LABEL not in rayjob["metadata"].get("labels", {}):
            raise SkysweepError(f"{name}: names a RayJob on {self} that is not a sweep; choose another name")
        return rayjob

    def _get_rayjob(self, name: str) -> Manifest:
        if not (rayjob := self._find_rayjob(name)):
            raise NoSuchJobError(f"{name}: no such sweep on {self}; `skysweep status` lists them")
        return rayjob

    def _list_pods(self, labels: str) -> list[Manifest]:
        return sorted(self.api.list_resources("pods", labels), key=lambda pod: pod["metadata"]["creationTimestamp"])

    def _find_submitter_pod(self, rayjob: Manifest) -> str | None:
        """Return the latest submitter pod that has started. Each one prints the job's entire output."""
        pods = self._list_pods(_get_submitter_selector(rayjob))
        started = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] != "Pending"]
        return started[-1] if started else None

    def _build_job_status(self, rayjob: Manifest) -> Job:
        """Return the job with its pods' issues. A running job can have some, because its workers start later."""
        job, status = _to_job(rayjob), rayjob.get("status", {})
        if job.has_ended or not (cluster := status.get("rayClusterName")):
            return job
        found = list(pod_diagnostics.find_cluster_issues(self.api, cluster))
        if submitters := self._list_pods(_get_submitter_selector(rayjob)):
            found += pod_diagnostics.find_pod_issues(self.api, submitters[-1:])
        elif status.get("jobDeploymentStatus") == "Running":
            found += pod_diagnostics.find_submitter_issues(self.api, job.name)
        return dataclasses.replace(job, detail=pod_diagnostics.summarize_issues(found) or job.detail)

    def _read_pod_log(self, pod: str, follow: bool) -> Iterator[tuple[str, str]]:
        for line in self.api.iterate_lines(f"pods/{pod}/log", timestamps="true", follow=json.dumps(follow)):
            timestamp, _, text = line.decode(errors="replace").partition(" ")
            yield timestamp, text + "\n"

    def _read_new_lines(self, pod: str, last_timestamps: dict[str, str]) -> Iterator[str]:
        """Skip lines by timestamp rather than by count, because the kubelet rotates long logs."""
        previous_timestamp = last_timestamps.get(pod, "")
        try:
            for timestamp, text in self._read_pod_log(pod, follow=True):
                if timestamp > previous_timestamp:
                    last_timestamps[pod] = timestamp
                    yield text
        except KubernetesApiError as error:
            if error.status not in (400, 404):  # the pod was evicted or replaced meanwhile
                raise


def _get_submitter_selector(rayjob: Manifest) -> str:
    return f"{ATTEMPT_LABEL}={rayjob['metadata']['labels'][ATTEMPT_LABEL]}"


def _get_shared_cluster(template: Manifest) -> str | None:
    return template["spec"].get("clusterSelector", {}).get("ray.io/cluster")


def _to_job(rayjob: Manifest) -> Job:
    status = rayjob.get("status", {})
    stage, outcome = status.get("jobDeploymentStatus", ""), status.get("jobStatus", "")
    state: State
    # Complete only means that the operator is done with it.
    if stage == "Complete" and outcome in ("SUCCEEDED", "STOPPED"):
        state, detail = "succeeded" if outcome == "SUCCEEDED" else "stopped", ""
    elif stage in ("Complete", "Failed", "ValidationFailed"):
        state, detail = "failed", pod_diagnostics.format_cause(status)
    elif stage == "Running" and outcome not in ("", "PENDING"):
        state, detail = "running", f"attempt {status['failed'] + 1}" if status.get("failed") else ""
    else:
        state, detail = "pending", _PENDING_REASONS.get(stage, "waiting for the KubeRay operator")
    return Job(rayjob["metadata"]["name"], state, detail, status.get("startTime"), status.get("endTime"))


_PENDING_REASONS = {
    "Initializing": "waiting for the Ray cluster",
    "Running": "submitting the job to Ray",
    "Retrying": "retrying on a new cluster",
    "Suspending": "preempted by another job",
    "Suspended": "waiting in its queue",
}

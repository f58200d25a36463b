"""Why a job's pods are pending or failing, which the RayJob's status does not report."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..job import get_last_line
from .api_client import KubernetesApi, KubernetesApiError, Manifest

_MAX_CAUSES = 3
_STARTING = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True)
class PodIssue:
    subject: str  # such as `pod NAME`
    cause: str
    is_transient: bool = False  # a worker is waiting for capacity, which is normal during scale-up


def find_cluster_issues(api: KubernetesApi, name: str) -> Iterator[PodIssue]:
    """Yield the head's issues first. A pod rejected by a quota or admission rule appears only in the cluster status."""
    pods = api.list_resources("pods", f"ray.io/cluster={name}")
    yield from find_pod_issues(api, sorted(pods, key=_is_worker))
    for condition in _get_if_permitted(api, f"rayclusters/{name}").get("status", {}).get("conditions", []):
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
            yield PodIssue(f"cluster {name}", format_cause(condition), condition["reason"] == "FailedCreateWorkerPod")


def find_pod_issues(api: KubernetesApi, pods: list[Manifest]) -> Iterator[PodIssue]:
    warnings: dict[str, str] | None = None
    for pod in pods:
        name, status = pod["metadata"]["name"], pod["status"]
        if "deletionTimestamp" in pod["metadata"] or status["phase"] == "Succeeded":
            continue
        if unscheduled := [condition for condition in status.get("conditions", []) if _is_unscheduled(condition)]:
            yield PodIssue(f"pod {name}", format_cause(unscheduled[0]), _is_worker(pod))
        elif cause := next(_find_status_errors(status), None):
            yield PodIssue(f"pod {name}", cause)
        elif status["phase"] == "Pending":  # a failed volume mount appears only as an event
            warnings = _list_warnings(api, "Pod") if warnings is None else warnings
            if name in warnings:
                yield PodIssue(f"pod {name}", warnings[name])


def find_submitter_issues(api: KubernetesApi, name: str) -> Iterator[PodIssue]:
    """The operator gives the submitter's Job the RayJob's name."""
    if cause := _list_warnings(api, "Job").get(name):
        yield PodIssue("the submitter", cause)


def summarize_issues(issues: list[PodIssue]) -> str:
    """Return one line, with the pods grouped by cause."""
    subjects: dict[str, list[str]] = {}
    for issue in issues:
        subjects.setdefault(issue.cause, []).append(issue.subject)
    parts = [
        f"{first}{f' and {len(others)} more' if others else ''}: {cause}"
        for cause, (first, *others) in subjects.items()
    ]
    omitted_count = len(parts) - _MAX_CAUSES
    return "; ".join(parts[:_MAX_CAUSES]) + (f"; and {omitted_count} more causes" if omitted_count > 0 else "")


def _is_worker(pod: Manifest) -> bool:
    return pod["metadata"].get("labels", {}).get("ray.io/node-type") == "worker"


def _is_unscheduled(condition: Manifest) -> bool:
    return (condition["type"], condition["status"]) == ("PodScheduled", "False")


def _find_status_errors(status: Manifest) -> Iterator[str]:
    if status.get("reason"):  # such as Evicted
        yield format_cause(status)
    # A worker's image is first pulled for the operator's init container.
    for container in status.get("initContainerStatuses", []):
        yield from _find_container_errors(container, may_exit=True)
    for container in status.get("containerStatuses", []):
        yield from _find_container_errors(container, may_exit=container["name"] != "autoscaler")


def _find_container_errors(container: Manifest, may_exit: bool) -> Iterator[str]:
    waiting, ended = container["state"].get("waiting"), container["state"].get("terminated")
    if waiting and waiting.get("reason") not in _STARTING:
        yield format_cause(waiting)
    elif ended and (ended["exitCode"] or not may_exit):
        message = f"container {container['name']} ended with code {ended['exitCode']} ({ended.get('reason', 'Error')})"
        yield message if may_exit else f"{message}, so no worker will start; delete the pod"


def _list_warnings(api: KubernetesApi, kind: str) -> dict[str, str]:
    """Return the latest warning for each object of `kind`, except scheduling failures, which may be outdated."""
    fields = f"type=Warning,involvedObject.kind={kind},reason!=FailedScheduling"
    events = _get_if_permitted(api, "events", fieldSelector=fields).get("items", [])
    events.sort(key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
    return {event["involvedObject"]["name"]: format_cause(event) for event in events}


def _get_if_permitted(api: KubernetesApi, path: str, **query: str) -> Manifest:
    """Return an empty manifest if the resource does not exist or the user's role may not read it."""
    try:
        return api.call("GET", path, None, **query)
    except KubernetesApiError as error:
        if error.status in (403, 404):
            return {}
        raise


def format_cause(report: Manifest) -> str:
    return ": ".join(filter(None, [report.get("reason"), get_last_line(report.get("message"))]))

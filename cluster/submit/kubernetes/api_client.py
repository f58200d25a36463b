"""One namespace of the Kubernetes API as plain JSON, with its errors converted to `SkysweepError`."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import urllib3
import yaml

from ....core.errors import SkysweepError
from ....core.extras import require_extra
from ..job import UnreachableError

with require_extra("kubernetes"):
    import kubernetes

Manifest = dict[str, Any]

TIMEOUT_S = 30
STREAM_TIMEOUT_S = 120  # an idle stream may be disconnected, so it is reopened
POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class KubernetesApiError(SkysweepError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class KubernetesApi:
    def __init__(self, context: str | None, namespace: str | None) -> None:
        settings = kubernetes.client.Configuration()
        self.context, default_namespace = _load_kubeconfig(settings, context)
        settings.retries = False
        self.namespace = namespace or default_namespace
        self._client = kubernetes.client.ApiClient(settings)

    def get(self, path: str) -> Manifest | None:
        """`path` is a resource and a name, such as `rayjobs/first`."""
        try:
            return self.call("GET", path)
        except KubernetesApiError as error:
            if error.status == 404:
                return None
            raise

    def list_resources(self, resource: str, labels: str) -> list[Manifest]:
        return self.call("GET", resource, labelSelector=labels)["items"]

    def create(self, manifest: Manifest, dry_run: bool = False) -> Manifest:
        # Without Strict, the server silently drops fields that are not in the CRD.
        options = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return self.call("POST", f"{manifest['kind'].lower()}s", manifest, **options)

    def wait_for_change(self, resource: str, known: Manifest, timeout_s: int) -> None:
        """Block until `known` changes or `timeout_s` passes. The caller rereads the object, so it misses no event."""
        name, version = known["metadata"]["name"], known["metadata"]["resourceVersion"]
        query = {"fieldSelector": f"metadata.name={name}", "timeoutSeconds": str(timeout_s)}
        # Without a resourceVersion, the first event is the current state. An old version may have been compacted.
        for line in self.iterate_lines(resource, watch="true", **query):
            if json.loads(line)["object"]["metadata"].get("resourceVersion") != version:
                return

    def call(self, method: str, path: str, body: Manifest | None = None, **query: str) -> Manifest:
        with self._open_request(method, path, body, query, TIMEOUT_S) as response:
            return json.loads(response.data)

    def iterate_lines(self, path: str, **query: str) -> Iterator[bytes]:
        with self._open_request("GET", path, None, query, STREAM_TIMEOUT_S) as response:
            remainder = b""
            for chunk in response.stream():
                *complete_lines, remainder = (remainder + chunk).split(b"\n")
                yield from complete_lines

    @contextlib.contextmanager
    def _open_request(
        self, method: str, path: str, body: Manifest | None, query: dict[str, str], timeout_s: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        group = "/apis/ray.io/v1" if path.startswith("ray") else "/api/v1"
        request = self._client.param_serialize(
            method,
            f"{group}/namespaces/{{namespace}}/{path}",
            path_params={"namespace": self.namespace},
            query_params=list(query.items()),
            header_params={"Content-Type": "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            with self._client.call_api(*request, _request_timeout=(TIMEOUT_S, timeout_s)).response as response:
                if response.status >= 400:
                    raise self._make_error(response.status, response.data)
                yield response
        except (urllib3.exceptions.HTTPError, kubernetes.client.ApiException) as error:
            cause = " ".join(str(getattr(error, "reason", error)).rpartition(">: ")[2].split())
            raise UnreachableError(
                f"Kubernetes at {self._client.configuration.host}: no response ({cause}); check the kubeconfig"
            ) from None

    def _make_error(self, status: int, body: bytes) -> SkysweepError:
        try:
            message = json.loads(body)["message"]
        except ValueError, KeyError:
            message = body.decode(errors="replace")[:200]
            if status == 404:
                return SkysweepError("this cluster has no RayJob CRD; install the KubeRay operator, 1.7 or later")
        if status == 429 or status >= 500:
            return UnreachableError(f"Kubernetes returned HTTP {status}: {message}")
        if status == 401:
            message = "Kubernetes does not accept the kubeconfig's credentials; log in again"
        elif status == 403 and " cannot " in message:
            message += "; check --namespace, or ask to be added to the chart's rbac.submitters"
        return KubernetesApiError(message, status)


def _load_kubeconfig(settings: kubernetes.client.Configuration, context: str | None) -> tuple[str | None, str]:
    """Load the kubeconfig into `settings` as kubectl does. Return the context and its namespace."""
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        if any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
            merged = kubernetes.config.kube_config.KubeConfigMerger(paths)
            loader = kubernetes.config.kube_config.KubeConfigLoader(merged.config, context, config_base_path=None)
            loader.load_and_set(settings)
            return loader.current_context["name"], loader.current_context["context"].get("namespace", "default")
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            kubernetes.config.load_incluster_config(settings)
            return None, POD_NAMESPACE.read_text().strip()
    except (kubernetes.config.ConfigException, yaml.YAMLError, AttributeError, TypeError) as error:
        raise SkysweepError(f"{paths}: {error}; check it with `kubectl config get-contexts`") from None
    raise SkysweepError(f"no kubeconfig at {paths}; set KUBECONFIG, or pass --ray URL for a Ray job server")

"""A real etcd and kube-apiserver with KubeRay's CRDs. No controller runs, so tests act as the operator."""

import contextlib
import json
import secrets
import subprocess
import tarfile
from pathlib import Path

import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from .network import HUB, poll_until, require_programs

CHART = Path(__file__).parents[3] / "helm"
SERVER = f"https://{HUB}:6443"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


class ControlPlane:
    def __init__(self, directory, shared):
        require_programs("etcd", "kube-apiserver", "kubectl", "helm")
        self.directory, self._shared = directory, shared
        self._token = secrets.token_hex(16)
        self._certificate = str(directory / "certs/apiserver.crt")
        self.admin = self._write_kubeconfig("admin", self._token, "default")

    @contextlib.contextmanager
    def run(self):
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.directory / "key").write_bytes(key)
        (self.directory / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        self._etcd = self._start_process("etcd", "--data-dir=etcd")
        try:
            self._start_api_server()
            yield self
        finally:
            for process in (self._api_server, self._etcd):
                process.kill()
                process.wait()

    def restart_api_server(self):
        self._api_server.kill()
        self._api_server.wait()
        self._start_api_server()

    def install_crds(self):
        with tarfile.open(self._shared / "kuberay/crds-v1.7.0.tar.xz") as archive:
            for kind in ("rayclusters", "rayjobs"):
                self.add_crd(archive.extractfile(f"./ray.io_{kind}.yaml").read())
        poll_until(lambda: len(self.request("GET", "/apis/ray.io/v1").text.split('/status"')) == 3)

    def add_crd(self, text):
        headers = {"Content-Type": "application/yaml"}
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        self.request("POST", path, data=text, headers=headers).raise_for_status()

    def request(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {self._token}"} | (headers or {})
        return requests.request(method, SERVER + path, headers=headers, verify=self._certificate, **options)

    def create_namespace(self):
        return Namespace(self, f"uav-{secrets.token_hex(3)}")

    def _write_kubeconfig(self, name, token, namespace):
        """Return the environment that selects a new kubeconfig. Its certificate path is relative."""
        config = {
            "clusters": [
                {"name": "test", "cluster": {"server": SERVER, "certificate-authority": "certs/apiserver.crt"}}
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        }
        path = self.directory / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return {"KUBECONFIG": str(path)}

    def _start_api_server(self):
        self._api_server = self._start_process(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--cert-dir=certs",
            f"--advertise-address={HUB}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-key-file=key",
            "--service-account-signing-key-file=key",
            "--service-account-issuer=test",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--disable-admission-plugins=StorageObjectInUseProtection",  # its finalizers need a controller
        )
        poll_until(lambda: self.request("GET", "/readyz").ok)

    def _start_process(self, *command):
        with (self.directory / f"{command[0]}.log").open("a") as log:
            return subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)


class Namespace:
    """A namespace that enforces the `restricted` pod security standard."""

    def __init__(self, plane, name):
        self.plane, self.name = plane, name
        manifest = {"metadata": {"name": name, "labels": RESTRICTED}}
        plane.request("POST", "/api/v1/namespaces", json=manifest).raise_for_status()

    def call(self, method, path, body=None, **query):
        groups = {"rayjobs": "ray.io", "rayclusters": "ray.io", "deployments": "apps", "statefulsets": "apps"}
        group = groups.get(path.partition("/")[0])
        url = f"{f'/apis/{group}' if group else '/api'}/v1/namespaces/{self.name}/{path}"
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        headers = {"Content-Type": patch} if method == "PATCH" else {}
        return self.plane.request(method, url, headers, json=body, params=query)

    def request_json(self, method, path, body=None, **query):
        response = self.call(method, path, body, **query)
        assert response.ok, response.text
        return response.json()

    def get(self, path):
        return self.request_json("GET", path)

    def set_status(self, path, **status):
        self.request_json("PATCH", f"{path}/status", {"status": status})

    def run_helm(self, *arguments, check=True):
        command = [
            "helm",
            *map(str, arguments),
            "--namespace",
            self.name,
            "--kubeconfig",
            self.plane.admin["KUBECONFIG"],
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    def install(self, *arguments, release="skysweep", check=True):
        return self.run_helm("upgrade", "--install", release, CHART, *arguments, check=check)

    def create_submitter_env(self, release="skysweep"):
        """Return the environment of a user who has only the chart's service account."""
        token = self.request_json("POST", f"serviceaccounts/{release}-submit/token", {"spec": {}})["status"]["token"]
        return self.plane._write_kubeconfig(self.name, token, self.name)

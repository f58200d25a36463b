"""Stands in for the kubelet and the KubeRay operator: runs the API server's pod templates as local processes.

Each pod gets its own address, user, volumes and read-only root, so commands and environment run unchanged.
This checkout's venv and tools stand in for the images.
"""

import base64
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .control_plane import CHART
from .network import HUB, poll_until, require_programs, run_ip


class Pods:
    def __init__(self, namespace, directory):
        require_programs("bwrap", "nsenter", "postgres", "initdb")
        self._namespace, self._directory = namespace, directory
        self._sandboxes, self._processes, self._pod_directories = {}, {}, {}
        (directory / "hosts").write_text("127.0.0.1 localhost\n")
        (directory / "passwd").write_text("skysweep:x:1000:1000::/home/skysweep:\npostgres:x:999:999::/:\n")

    def get_address(self, name):
        """A pod is named for its Service, if it has one."""
        if name not in self._sandboxes:
            host = len(self._sandboxes) + 2
            holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
            poll_until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/thread-self/ns/net"))
            run_ip(f"link add pod{host} type veth peer name eth0 netns {holder.pid}; link set pod{host} master hub up")
            run_ip(
                f"link set lo up; addr add 10.99.0.{host}/24 dev eth0; link set eth0 up; route add default via {HUB}",
                target_pid=holder.pid,
            )
            self._sandboxes[name] = holder, f"10.99.0.{host}"
            with (self._directory / "hosts").open("a") as hosts:
                hosts.write(f"10.99.0.{host} {name}\n")
        return self._sandboxes[name][1]

    def start(self, name, template, command=None, env=None):
        """`command` and `env` are what the operator adds."""
        spec = template["spec"]
        self._pod_directories[name] = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._directory))
        for container in spec.get("initContainers", []):
            assert self._run_container(name, spec, container, container["command"], {}).wait() == 0, self.log(name)
        container = spec["containers"][0]
        return self._run_container(name, spec, container, command or container["command"], env or {})

    def start_ray(self, name, group, head):
        """With the command that KubeRay composes, less the autoscaler, which needs a real kubelet to act on."""
        resources = dict(group.get("resources", {}))
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        options = {"num-cpus": resources.pop("CPU", limits["cpu"]), "metrics-export-port": 8080}
        options |= {"dashboard-agent-listen-port": 52365, "object-store-memory": 200_000_000} | group["rayStartParams"]
        options["resources"] = json.dumps({resource: float(count) for resource, count in resources.items()})
        role = ["--head", "--no-monitor"] if name == head else [f"--address={head}:6379"]
        command = ["ray", "start", "--block", *role, *(f"--{key}={value}" for key, value in options.items())]
        return self.start(name, group["template"], command, {"RAY_ADDRESS": f"{head}:6379"})

    def get_claim_path(self, name):
        return self._directory / "claims" / name

    def log(self, name):
        return (self._pod_directories[name] / "log").read_text()

    def kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def close(self):
        for name in list(self._processes):
            self.kill(name)
        for holder, _ in self._sandboxes.values():
            holder.communicate()

    def _run_container(self, name, spec, container, command, added_env):
        self.get_address(name)
        user = str(spec["securityContext"]["runAsUser"])
        sandbox = ["nsenter", f"--net=/proc/{self._sandboxes[name][0].pid}/ns/net", shutil.which("bwrap")]
        sandbox += ["--unshare-user", "--uid", user, "--gid", user, "--unshare-pid", "--die-with-parent"]
        sandbox += ["--unshare-uts", "--hostname", name, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm"]
        volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            source = self._create_volume(name, volumes[mount["name"]]) / mount.get("subPath", "")
            sandbox += ["--bind", source, mount["mountPath"]]
        for source, target in self._get_image_mounts().items():
            sandbox += ["--ro-bind-try", source, target]
        # Writable, so that Numba's cache saves each pod the compiling.
        sandbox += ["--bind", CHART.parent, CHART.parent]
        if container["securityContext"]["readOnlyRootFilesystem"]:
            sandbox += ["--remount-ro", "/"]
        env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
        env["PYTHONPATH"] = str(CHART.parent / "tests/child_process")
        env |= self._build_env(container) | added_env
        with (self._pod_directories[name] / "log").open("a") as log:
            self._processes[name] = subprocess.Popen([*sandbox, "--", *command], env=env, stdout=log, stderr=log)
        return self._processes[name]

    def _get_image_mounts(self):
        postgres = Path(shutil.which("postgres"))
        paths = ["/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache", "/etc/alternatives", "/etc/ssl"]
        libraries = Path(importlib.util.find_spec("ray").origin).parents[1]
        paths += [sys.base_prefix, sys.prefix, libraries, postgres.parent, postgres.resolve().parents[1]]
        return {path: path for path in paths} | {self._directory / name: f"/etc/{name}" for name in ("hosts", "passwd")}

    def _build_env(self, container):
        env = {}
        for item in container.get("env", []):
            if source := item.get("valueFrom", {}).get("secretKeyRef"):
                env[item["name"]] = self.read_secret(source["name"], source["key"])
            else:
                env[item["name"]] = item.get("value", "")
        return env

    def read_secret(self, name, key):
        return base64.b64decode(self._namespace.get(f"secrets/{name}")["data"][key]).decode()

    def _create_volume(self, pod, volume):
        get_claim_path = volume.get("persistentVolumeClaim")
        directory = (
            self.get_claim_path(get_claim_path["claimName"])
            if get_claim_path
            else self._pod_directories[pod] / volume["name"]
        )
        directory.mkdir(parents=True, exist_ok=True)
        for source in volume.get("projected", {}).get("sources", [volume]):
            if "configMap" in source:
                mount_config_map(self._namespace, source["configMap"]["name"], directory)
        return directory


def mount_config_map(namespace, name, directory):
    config_map = namespace.get(f"configmaps/{name}")
    for file, text in config_map.get("data", {}).items():
        (directory / file).write_text(text)
    for file, text in config_map.get("binaryData", {}).items():
        (directory / file).write_bytes(base64.b64decode(text))

"""A real node that runs the chart's DaemonSet, on simulated cards.

No image is built: busybox's is given this machine's glibc, Python and repository. Mounts and variables stand
in for NVIDIA's container toolkit, and the simulated driver obeys NVIDIA_VISIBLE_DEVICES itself.
"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from gpuhour.vgpu import library
from tests.lab.kubeadm import KubeadmCluster
from tests.lab.machine import Machine
from tests.lab.programs import REPO
from tests.lab.runtime import IMAGE
from tests.vgpu import simulated
from tests.vgpu.control import installed as control
from tests.vgpu.simulated.building import CC

NODE = "gpu-1"
WORKLOAD = "/var/lib/lab/workload"
IMAGE_LIBRARY = "/opt/gpuhour/lib/libxgpu.so"
_GLIBC = [path for path in ("/usr/lib", "/lib", "/lib64") if Path(path).exists()]


class Site:
    def __init__(self, stack: ExitStack, directory: Path):
        self.machine = stack.enter_context(Machine(directory, NODE))
        shared = self.machine.directory / "lib" / "lab"  # its /var/lib/lab
        self.gpus = stack.enter_context(simulated.Machine(simulated.build(shared) / "gpus"))
        for mig in (False, True, False):
            self.gpus.add("Simulated T4", 16384, mig=mig)
        (chart := directory / "chart").mkdir()
        with ThreadPoolExecutor() as pool:
            compiled = pool.submit(self._compile, shared)
            self.cluster = stack.enter_context(KubeadmCluster(directory))
            joined = pool.submit(self.cluster.join, self.machine, {"gpuhour.io/vgpu": "true"})
            self.control = stack.enter_context(
                control.installed(self.cluster, chart, {"enabled_xgpu_burst": True})
            )
            compiled.result(), joined.result()
        self.cluster.create(self._daemon_set())

    def _compile(self, shared):
        source = Path(__file__).with_name("workload.c")
        subprocess.run([*CC, source, f"-L{shared}", "-lcuda", "-o", shared / "workload"], check=True)
        self.machine.path(IMAGE_LIBRARY).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library.build(shared / "image"), self.machine.path(IMAGE_LIBRARY))

    def _daemon_set(self):
        (chart,) = (one for one in self.control.objects if one["kind"] == "DaemonSet")
        spec, server = chart["spec"]["template"]["spec"], urlsplit(self.cluster.api_server)
        python = {str(REPO), sys.prefix, str(Path(sys.base_prefix).resolve())}
        _equip(
            spec, *(path for path in python if not path.startswith("/usr")), str(Path(IMAGE_LIBRARY).parent)
        )
        for container in spec["containers"]:
            container["command"] = [sys.executable, "-m", "gpuhour"]
            container["securityContext"]["privileged"] = False  # that would reach past the lab machine
            for name, value in (
                ("HOST", server.hostname),
                ("PORT", str(server.port)),
            ):  # there is no kube-proxy
                container["env"].append({"name": f"KUBERNETES_SERVICE_{name}", "value": value})
        return chart

    def deploy(self, name, **request):
        pod = control.pod(name, **request, terminationGracePeriodSeconds=0)
        pod["spec"]["containers"][0]["securityContext"] = {"runAsUser": 1000, "readOnlyRootFilesystem": True}
        _equip(pod["spec"])
        self.cluster.create(control.deployment(pod))

    def undeploy(self, *names):
        for name in names:
            self.cluster.delete(f"/apis/apps/v1/namespaces/default/deployments/{name}")
        self.cluster.wait_for(lambda: not any(map(self.pod, names)), f"the pods of {names} to go")

    def pod(self, name):
        """The Deployment's pod, or the DaemonSet's for `node`."""
        label = "app.kubernetes.io/component" if name == "node" else "app"
        pods = self.cluster.get(
            f"/api/v1/pods?labelSelector={label}={name}&fieldSelector=status.phase!=Failed"
        )
        return next(iter(pods["items"]), None)

    def running(self, name, since=None):
        """Waits for its containers, and for one of them to be newer than in the pod `since`."""

        def found():
            pod = self.pod(name)
            states = pod and pod["status"].get("containerStatuses")
            ready = states and all("running" in one["state"] for one in states)
            return pod if ready and not (since and container_ids(pod) == container_ids(since)) else None

        return self.cluster.wait_for(found, f"{name} to run")

    def exec(self, pod, script):
        meta = pod["metadata"]
        return self.cluster.kubectl("exec", f"-n={meta['namespace']}", meta["name"], "--", "sh", "-c", script)

    def reaches(self, pod):
        """A new kubelet takes registrations before it has learnt of its pods."""
        with suppress(RuntimeError):
            return self.exec(pod, "echo")

    def signal(self, pod, container, name):
        self.machine.sh(f"ctr -n k8s.io tasks kill --signal {name} {container_ids(pod)[container]}")

    def node(self):
        return self.cluster.get(f"/api/v1/nodes/{NODE}")

    def kubelet_log(self):
        return (self.machine.directory / "log" / "kubelet.log").read_text(errors="replace")

    def registered(self, times, run=1):
        """Waits for the plugin after its `run`th restart, by its log, as the kubelet may be away."""
        logs = self.machine.directory / "log" / "pods"
        self.cluster.wait_for(
            lambda: any(
                log.read_text().count("Registered") >= times for log in logs.glob(f"*/plugin/{run}.log")
            ),
            f"{times} registrations",
        )


def container_ids(pod):
    states = pod["status"].get("containerStatuses", ())
    return {one["name"]: one.get("containerID", "").removeprefix("containerd://") for one in states}


def _equip(spec, *paths):
    variables = {"LD_LIBRARY_PATH": "/var/lib/lab", simulated.VARIABLE: "/var/lib/lab/gpus"}
    for container in spec["containers"]:
        container |= {"image": IMAGE, "imagePullPolicy": "Never"}
        container.setdefault("env", []).extend({"name": k, "value": v} for k, v in variables.items())
    for number, path in enumerate((*_GLIBC, "/var/lib/lab", *paths)):
        spec.setdefault("volumes", []).append({"name": f"lab-{number}", "hostPath": {"path": path}})
        for container in spec["containers"]:
            mount = {"name": f"lab-{number}", "mountPath": path, "readOnly": path != "/var/lib/lab"}
            container.setdefault("volumeMounts", []).append(mount)

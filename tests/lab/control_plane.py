"""Real etcd, API server, scheduler and controller manager, with tests standing in for kubelets."""

import base64
import secrets
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Self

import yaml

from tests.lab import certificates, manifests, network, sweep
from tests.lab.api import Api, collection_path, group_path
from tests.lab.process import Server, T, wait_for
from tests.lab.programs import require

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")


class ControlPlane(Api):
    def __init__(self, directory: Path, feature_gates: str = "") -> None:
        self.directory = directory
        self._gates = [f"--feature-gates={feature_gates}"] if feature_gates else []
        self._programs = {name: require(name) for name in PROGRAMS}
        self._servers: list[Server] = []
        self._ports = network.free_ports(3)
        self.tls = certificates.issue(directory)
        self.url = f"https://{network.LOOPBACK}:{self._ports[0]}"
        self.ca_file = self.tls.ca
        token = self.admin_token = secrets.token_hex()
        (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig(directory / "admin.yaml", {"token": token})
        super().__init__(self.url, self.ca_file, token)

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._servers:
            self._servers.pop().stop()
        self.http.close()

    def _spawn(self, name: str, *flags: str) -> None:
        gates = self._gates if name.startswith("kube-") else []
        self._servers.append(Server(self._programs[name], self.directory, *flags, *gates))

    def _start(self) -> None:
        etcd, peer = (f"http://{network.LOOPBACK}:{port}" for port in self._ports[1:])
        self.etcd = etcd
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--watch-cache=false",  # conda-forge's etcd is too old to keep the cache current
            f"--bind-address={network.LOOPBACK}",
            f"--advertise-address={network.LOOPBACK}",
            f"--secure-port={self._ports[0]}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--tls-cert-file={self.tls.cert}",
            f"--tls-private-key-file={self.tls.key}",
            f"--client-ca-file={self.ca_file}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged",  # as kubeadm and the clouds do
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.tls.key}",
            f"--service-account-signing-key-file={self.tls.key}",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self.wait_for(lambda: self.http.get("/readyz").is_success, "the API server")
        client = (f"--kubeconfig={self.kubeconfig}", "--kube-api-qps=500", "--kube-api-burst=1000")
        alone = ("--secure-port=0", "--leader-elect=false")
        self._spawn("kube-scheduler", *client, *alone)
        self._spawn(
            "kube-controller-manager",
            *client,
            *alone,
            # With no kubelets these would taint the silent nodes and remove their pods mid-test.
            "--controllers=*,-node-lifecycle-controller,-pod-garbage-collector-controller",
            f"--flex-volume-plugin-dir={self.directory / 'flex'}",
        )
        self.add_namespace("default")
        self.add_namespace("kube-system")
        self._built_in = sweep.objects(self)

    def reset(self) -> None:
        """Namespaces take seconds to delete, so they stay, without their labels and annotations."""
        self.wait_for(lambda: sweep.sweep(self, self._built_in), "an empty cluster")
        for namespace in self.get("/api/v1/namespaces")["items"]:
            meta = namespace["metadata"]
            if len(meta["labels"]) > 1 or meta.get("annotations"):
                bare = {"metadata": {"labels": None, "annotations": None}}
                self.patch(f"/api/v1/namespaces/{meta['name']}", bare)

    def wait_for(self, predicate: Callable[[], T | None], what: str) -> T:
        return wait_for(predicate, f"{what} (logs in {self.directory})", self._servers)

    def write_kubeconfig(self, path: Path, user: dict) -> Path:
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        path.write_text(yaml.safe_dump(config))
        return path

    def kubectl(self, *args: str, stdin: str = "") -> str:
        own = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'cache'}")
        command = [self._programs["kubectl"], *own, *args]
        done = subprocess.run(command, input=stdin, env={}, capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, args))}: {done.stderr}")
        return done.stdout

    def apply_yaml(self, text: str) -> str:
        return self.kubectl("apply", "--filename=-", stdin=text)

    def create(self, obj: dict) -> dict:
        def served() -> dict | None:
            resources = self.get(group_path(obj["apiVersion"]))["resources"]
            return next((r for r in resources if r["kind"] == obj["kind"] and "/" not in r["name"]), None)

        # A new custom resource takes a moment to be served.
        resource = wait_for(served, f"the kind {obj['kind']}", self._servers, timeout=15)
        namespace = obj["metadata"].get("namespace", "default") if resource["namespaced"] else None
        return self.request("POST", collection_path(obj["apiVersion"], resource["name"], namespace), obj)

    def token(self, namespace: str, service_account: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return self.request("POST", path, {"spec": {}})["status"]["token"]

    def add_namespace(self, name: str, labels: dict | None = None) -> None:
        path = f"/api/v1/namespaces/{name}"
        if self.http.get(path).is_error:
            self.create(manifests.resource("Namespace", name=name))
        if labels:
            self.patch(path, {"metadata": {"labels": labels}})
        self.wait_for(lambda: self.get(f"{path}/serviceaccounts/default"), f"the ServiceAccount of {name}")

    def add_node(
        self,
        name: str,
        capacity: dict,
        labels: dict | None = None,
        annotations: dict | None = None,
        provider_id: str = "",
    ) -> dict:
        return self.create(manifests.node(name, capacity, labels or {}, annotations or {}, provider_id))

    def run_pods(self, namespace: str, count: int) -> list[dict]:
        """Wait until `count` unfinished pods are bound, and start them."""

        def bound() -> list[dict] | None:
            unfinished = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
            pods = self.get(f"/api/v1/namespaces/{namespace}/pods?fieldSelector={unfinished}")["items"]
            pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
            return pods if len(pods) >= count else None

        pods = self.wait_for(bound, f"{count} bound pods in {namespace}") if count else []
        return [pod if pod["status"]["phase"] == "Running" else self._run(pod) for pod in pods]

    def _run(self, pod: dict, **status: object) -> dict:
        path = "/api/v1/namespaces/{namespace}/pods/{name}/status".format(**pod["metadata"])
        return self.request(
            "PATCH", path, {"status": manifests.running(pod) | status}, "strategic-merge-patch+json"
        )

    def expose(self, namespace: str, name: str, port: int, labels: dict, port_name: str = "web") -> dict:
        """Make a Service that leads to the server on the alias address and `port`."""
        address = network.alias()
        self.add_namespace(namespace)
        metadata = {"namespace": namespace, "name": name, "labels": labels}
        pod, endpoints, service = manifests.served(address, port, port_name, **metadata)
        # The service proxy follows only an endpoint that is the address of an existing pod.
        self._run(self.create(pod), podIP=address, podIPs=[{"ip": address}])
        service = self.create(service)
        self.create(endpoints)
        return service

"""Reading what nodes say of their containers. It changes nothing, and needs none of the extra's packages."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2 as httpx
import msgspec

from gpuhour.kube.client import Forbidden, KubeClient, Object
from gpuhour.model.errors import AccessRefused, BadInput, Unavailable, excerpt
from gpuhour.model.vgpu_status import NodeStatus, Silent, Survey

STATUS_FILE = "status.json"
STATUS_PATH = "/status"
FRESH_SECONDS = 15
SELECTOR = "app.kubernetes.io/name=gpuhour-vgpu,app.kubernetes.io/component=node"

_PORT_NAME = "http"
_TIMEOUT = 10
_AT_ONCE = 32
_LARGEST_REPLY = 4 << 20


def survey_here(state: Path) -> Survey:
    path = state / STATUS_FILE
    try:
        status = msgspec.json.decode(path.read_bytes(), type=NodeStatus)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Name the --state of `gpuhour vgpu node`.") from None
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} was not written by `gpuhour vgpu node`: {error}.") from None
    if (age := time.time() - status.at.timestamp()) > FRESH_SECONDS:
        raise Unavailable(f"{path} is {age:,.0f} s old. Check that `gpuhour vgpu node` is running.")
    return Survey([status], [])


def survey_cluster(client: KubeClient, namespace: str | None, node: str | None) -> Survey:
    """Through the API server's proxy to each node's pod."""
    pods = {}
    for pod in sorted(_plugins(client, namespace, node), key=_is_running):
        pods[pod["spec"].get("nodeName")] = pod
    pods.pop(None, None)
    if not pods:
        where = f" on the node {excerpt(node)}" * bool(node) + f" in {excerpt(namespace)}" * bool(namespace)
        raise BadInput(
            f"Context {client.context!r} has no pod of gpuhour-vgpu{where}. Install the chart, and label GPU "
            "nodes gpuhour.io/vgpu=true."
        )
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = list(pool.map(lambda name: _ask(client, pods[name]), sorted(pods)))
    return Survey(
        [one for one in answers if isinstance(one, NodeStatus)],
        [one for one in answers if isinstance(one, Silent)],
    )


def _plugins(client: KubeClient, namespace: str | None, node: str | None) -> list[Object]:
    for flag, name in (("--namespace", namespace), ("--node", node)):
        if name and not re.fullmatch(r"[a-z0-9][-.a-z0-9]{0,252}", name):
            raise BadInput(f"{flag}: {excerpt(name)} is not the name of a Kubernetes object.")
    params = {"labelSelector": SELECTOR, "fieldSelector": f"spec.nodeName={node}" if node else ""}
    path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
    found = client.get(path, params)
    if found is None:
        raise Forbidden(
            f"Context {client.context!r} may not list pods in {namespace or 'every namespace'}. Give "
            "--namespace the chart's, and grant `list` on pods and `get` on pods/proxy there."
        )
    return list(found.get("items") or ())


def _is_running(pod: Object) -> bool:
    return bool(pod.get("status", {}).get("phase") == "Running")


def _ask(client: KubeClient, pod: Object) -> NodeStatus | Silent:
    node, namespace, name = pod["spec"]["nodeName"], pod["metadata"]["namespace"], pod["metadata"]["name"]
    ports = (port for one in pod["spec"]["containers"] for port in one.get("ports") or ())
    port = next((one["containerPort"] for one in ports if one.get("name") == _PORT_NAME), None)
    if not (port and _is_running(pod)):
        problem = "is not running" if port else f"has no port named {_PORT_NAME}"
        return Silent(node, f"{namespace}/{name} {problem}")
    body = bytearray()
    try:
        path = f"/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy{STATUS_PATH}"
        with client.stream(path, {}, {}, _TIMEOUT) as response:
            if response.status_code == 403:
                raise AccessRefused(
                    f"Context {client.context!r} may not read {namespace}/{name}. Grant it `get` on "
                    f"pods/proxy in {namespace}."
                )
            if response.status_code != 200:
                return Silent(node, f"{namespace}/{name} was not reached (HTTP {response.status_code})")
            for chunk in response.iter_bytes():
                if len(body := body + chunk) > _LARGEST_REPLY:
                    return Silent(node, f"{namespace}/{name} sent more than a status")
        status = msgspec.json.decode(body, type=NodeStatus | None)
    except httpx.HTTPError as error:
        return Silent(node, f"{namespace}/{name} was not reached ({type(error).__name__})")
    except msgspec.DecodeError:
        return Silent(node, f"{namespace}/{name} did not send a status")
    return status or Silent(node, f"{namespace}/{name} has no current reading from NVML")

"""Changing a cluster. Only burst and vgpu may import this; RBAC remains the real guard."""

from collections.abc import Mapping
from typing import Protocol
from urllib.parse import quote

import httpx2 as httpx
import msgspec

from gpuhour.kube.client import Forbidden, KubeClient, Object
from gpuhour.kube.resource import PODS, Resource
from gpuhour.kube.watch import NotServed
from gpuhour.model.errors import AccessRefused, BadInput, GpuhourError, Unavailable, excerpt

_PAGE = 500


class Conflict(GpuhourError):
    """Someone else was first: it exists already, has changed, or is gone. Read again."""


class EvictionRefused(GpuhourError):
    """Wait: a disruption budget holds the pod. The message is the server's, which names the budget."""


class Api(Protocol):
    """After `Unavailable`, a write may or may not have happened. A namespace of "" is all, or none."""

    def get(self, resource: Resource, name: str, namespace: str = "") -> Object | None: ...

    def list(
        self, resource: Resource, namespace: str = "", labels: str = "", fields: str = ""
    ) -> list[Object]:
        """As of now, never from a cache."""

    def create(self, resource: Resource, item: Object) -> Object: ...

    def replace(self, resource: Resource, item: Object, status: bool = False) -> Object:
        """Only over the resourceVersion that it carries."""

    def patch(
        self, resource: Resource, name: str, merge: Mapping[str, object], namespace: str = ""
    ) -> Object: ...

    def delete(self, resource: Resource, name: str, namespace: str = "", uid: str = "") -> None:
        """Already gone, or replaced by a namesake, counts as done."""

    def evict(self, namespace: str, name: str, uid: str) -> None:
        """Already gone counts as done."""


class Writer:
    """`Api` on a real server. Nothing is retried, since only the caller knows what is safe to repeat.

    An object that the server finds invalid is `BadInput`, and a kind that it does not have is `NotServed`.
    """

    def __init__(self, client: KubeClient, timeout: float = 20) -> None:
        self._client, self._timeout = client, timeout

    def get(self, resource: Resource, name: str, namespace: str = "") -> Object | None:
        response = self._send("GET", _path(resource, namespace, name))
        return None if response.status_code == 404 else self._read(response, "get", resource)

    def list(
        self, resource: Resource, namespace: str = "", labels: str = "", fields: str = ""
    ) -> list[Object]:
        params = {"limit": str(_PAGE), "labelSelector": labels, "fieldSelector": fields}
        found: list[Object] = []
        while True:
            response = self._send("GET", _path(resource, namespace), params=params)
            page = self._read(response, "list", resource)
            kind = {"apiVersion": page.get("apiVersion"), "kind": resource.kind}
            found += [item | kind for item in page.get("items") or ()]
            if not (token := page.get("metadata", {}).get("continue")):
                return found
            params["continue"] = token

    def create(self, resource: Resource, item: Object) -> Object:
        path = _path(resource, item["metadata"].get("namespace", ""))
        return self._read(self._send("POST", path, item), "create", resource)

    def replace(self, resource: Resource, item: Object, status: bool = False) -> Object:
        meta = item["metadata"]
        if not meta.get("resourceVersion"):
            raise ValueError(f"{resource.kind} {meta['name']} would be replaced whatever its version.")
        path = _path(resource, meta.get("namespace", ""), meta["name"]) + "/status" * status
        return self._read(self._send("PUT", path, item), "update", resource, "/status" * status)

    def patch(
        self, resource: Resource, name: str, merge: Mapping[str, object], namespace: str = ""
    ) -> Object:
        response = self._send("PATCH", _path(resource, namespace, name), merge, "merge-patch+json")
        return self._read(response, "patch", resource)

    def delete(self, resource: Resource, name: str, namespace: str = "", uid: str = "") -> None:
        options = {"propagationPolicy": "Background", **({"preconditions": {"uid": uid}} if uid else {})}
        response = self._send("DELETE", _path(resource, namespace, name), options)
        if response.status_code != 404 and not (uid and response.status_code == 409):
            self._read(response, "delete", resource)

    def evict(self, namespace: str, name: str, uid: str) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        response = self._send("POST", _path(PODS, namespace, name) + "/eviction", eviction)
        if response.status_code in (404, 409):
            return
        if response.is_error and (held := _budget_message(_status(response))):
            raise EvictionRefused(held)
        self._read(response, "create", PODS, "/eviction")

    def _send(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        media: str = "json",
        params: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": f"application/{media}"} if content else {}
        try:
            return self._client._request(method, path, params or {}, headers, self._timeout, content)
        except httpx.HTTPError as error:
            problem = str(error) or type(error).__name__
            raise Unavailable(f"The API server {self._client.server} does not answer: {problem}.") from error

    def _read(self, response: httpx.Response, verb: str, resource: Resource, part: str = "") -> Object:
        code, found, client = response.status_code, _status(response), self._client
        if response.is_success and found:
            return found
        said = " ".join(str(found.get("message") or response.reason_phrase).split())[:600].rstrip(".")
        what = f"{verb} {resource.plural}{part}"
        if code == 401:
            raise AccessRefused(
                f"{client.server} refused the credentials of context {client.context!r} (401). Sign in again."
            )
        if code == 403:
            raise Forbidden(f"Context {client.context!r} may not {what}: {said}.")
        if code == 404 and verb in ("list", "create") and not (found.get("details") or {}).get("name"):
            raise NotServed(
                f"{client.server} does not serve {resource.plural}. Install the chart that defines them."
            )
        if code == 409 or (code == 404 and verb != "create"):
            raise Conflict(f"Could not {what}: {said}.")
        if code in (400, 404, 413, 422):
            raise BadInput(f"The API server refused to {what}: {said}.")
        raise Unavailable(f"{client.server} could not {what}: HTTP {code}, {excerpt(said, 200)}.")


def _path(resource: Resource, namespace: str, name: str | None = None) -> str:
    for part in (namespace or "-", "-" if name is None else name):
        if part in ("", ".", "..") or "/" in part:
            raise BadInput(f"{excerpt(part)} is not the name of a Kubernetes object.")
    scope = f"/namespaces/{quote(namespace)}" if namespace else ""
    return f"{resource.prefixes[0]}{scope}/{resource.plural}" + (f"/{quote(name)}" if name else "")


def _status(response: httpx.Response) -> Object:
    try:
        return msgspec.json.decode(response.content, type=Object)
    except msgspec.DecodeError:
        return {}


def _budget_message(status: Object) -> str:
    """A 429 may be mere rate limiting, and a pod under two budgets gets a 500 that never passes."""
    for cause in (status.get("details") or {}).get("causes") or ():
        if cause.get("reason") == "DisruptionBudget":
            return str(cause.get("message"))
    message = str(status.get("message", ""))
    return message if "disruptionbudget" in message.lower().replace(" ", "") else ""

"""GET requests to the API server. lightkube supplies TLS and credentials; lists are decoded as plain JSON."""

import base64
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import httpx2 as httpx
import msgspec
from lightkube.config import client_adapter
from lightkube.config.models import Cluster, User
from lightkube.core.exceptions import ConfigError

from gpuhour.kube.config import Target
from gpuhour.kube.exec_plugin import ExecPlugin
from gpuhour.kube.resource import Resource
from gpuhour.model.errors import AccessRefused, BadInput, Unavailable

Object = dict[str, Any]

_PAGE = 500
_TRIES = 3
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class Forbidden(AccessRefused):
    """The credentials work, but lack one permission; the caller may do without it."""


def _entries(found: Object, name: str) -> list[Object]:
    entries = found.get(name)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


class KubeClient:
    def __init__(self, target: Target, timeout: float = 60) -> None:
        self.context = target.context
        self.server = str(target.cluster["server"]).rstrip("/")
        user = {key: value for key, value in target.user.items() if key != "exec"}
        plugin = ExecPlugin(target) if target.user.get("exec") else None
        if plugin and "clientCertificateData" in plugin.status:
            user["client-certificate-data"] = base64.b64encode(
                plugin.status["clientCertificateData"].encode()
            ).decode()
            user["client-key-data"] = base64.b64encode(plugin.status["clientKeyData"].encode()).decode()
        if token := (user.get("auth-provider") or {}).get("config", {}).get("id-token"):
            user.setdefault("token", token)
        if isinstance(user.get("token"), str):
            user["token"] = user["token"].strip()
        try:
            identity = msgspec.convert(user, User)
            tls = client_adapter.verify_cluster(
                msgspec.convert(target.cluster, Cluster), identity, lambda path: path
            )
            self.auth = plugin or client_adapter.user_auth(identity)
            self._http = httpx.Client(
                verify=tls,
                auth=self.auth,
                headers=[
                    ("User-Agent", "gpuhour"),
                    *([("Impersonate-User", str(user["as"]))] if user.get("as") else []),
                    *(("Impersonate-Group", str(group)) for group in user.get("as-groups") or ()),
                ],
                proxy=target.cluster.get("proxy-url"),
                timeout=httpx.Timeout(timeout, connect=10),
            )
        except (ConfigError, OSError, ValueError, ImportError) as error:
            raise BadInput(
                f"The credentials of context {self.context!r} cannot be loaded: {error}"
            ) from error
        name = target.cluster.get("tls-server-name")
        self._extensions = {"sni_hostname": name} if name else {}

    def close(self) -> None:
        self._http.close()

    def send(
        self, path: str, params: Mapping[str, str], headers: Mapping[str, str], timeout: float | None = None
    ) -> httpx.Response:
        """One GET, whose transport errors are the caller's to handle."""
        return self._request("GET", path, params, headers, timeout)

    def _request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str],
        headers: Mapping[str, str],
        timeout: float | None,
        content: bytes | None = None,
    ) -> httpx.Response:
        """Only kube.write passes another method."""
        try:
            return self._http.request(
                method,
                self.server + path,
                content=content,
                params=params,
                headers=headers,
                extensions=self._extensions,
                timeout=timeout or httpx.USE_CLIENT_DEFAULT,
            )
        except (httpx.LocalProtocolError, UnicodeEncodeError):
            # Their messages quote the header.
            raise BadInput(f"The token of context {self.context!r} must be one line of ASCII text.") from None
        except (ConfigError, httpx.InvalidURL) as error:
            raise BadInput(f"Context {self.context!r} cannot be used: {error}") from error

    def stream(
        self, path: str, params: Mapping[str, str], headers: Mapping[str, str], timeout: float
    ) -> AbstractContextManager[httpx.Response]:
        """One GET whose body is read as it comes."""
        return self._http.stream(
            "GET",
            self.server + path,
            params=params,
            headers=headers,
            extensions=self._extensions,
            timeout=httpx.Timeout(timeout, connect=10),
        )

    def get(self, path: str, params: Mapping[str, str] | None = None) -> Object | None:
        """One object, or None when it does not exist or may not be read."""
        response = self._answer(path, params or {}, {})
        return None if response.status_code in (403, 404) else self._decode(response)

    def serves(self, resource: Resource) -> bool:
        listings = (self.get(prefix) or {} for prefix in self._prefixes(resource))
        return any(
            one.get("name") == resource.plural for found in listings for one in _entries(found, "resources")
        )

    @cached_property
    def _group_versions(self) -> set[str]:
        return self._discover()

    def _discover(self) -> set[str]:
        """Empty when the server does not say."""
        groups = _entries(self.get("/apis") or {}, "groups")
        return {f"/apis/{one.get('groupVersion')}" for group in groups for one in _entries(group, "versions")}

    def rediscover(self) -> None:
        """Take note of API groups that were installed since the first look."""
        self._group_versions = self._discover()

    def _prefixes(self, resource: Resource) -> list[str]:
        """One look at the API groups saves a request for each version of each kind that is not installed."""
        known = self._group_versions if resource.group else ()
        return [prefix for prefix in resource.prefixes if not known or prefix in known]

    def each(self, resource: Resource, visit: Callable[[Object], None], limit: int | None = None) -> bool:
        """Visit every object of a kind, a page at a time. False if the kind is not served.

        A list that expires between pages starts again, so an object can be visited twice.
        """
        selectors = [f"metadata.name={resource.name}"] if resource.name else resource.selectors
        if limit and not resource.name:
            selectors = ()  # filling even a short page may take the server through every object
        return any(
            all(self._pages(prefix, resource, selector, visit, limit) for selector in selectors or [""])
            for prefix in self._prefixes(resource)
        )

    def versioned_list(
        self, resource: Resource, selector: str, begin: Callable[[], None], visit: Callable[[Object], None]
    ) -> tuple[str, str] | None:
        """The API prefix and resource version to watch from, or None if the kind is not served.

        `begin` is called before the first page, and again if the list expires and starts over.
        """
        versions = []

        def turn(page: Object, first: bool) -> None:
            if first:
                begin()
                versions.append(str(page.get("metadata", {}).get("resourceVersion", "")))

        for prefix in self._prefixes(resource):
            if self._pages(prefix, resource, selector, visit, None, turn):
                return prefix, versions[-1]
        return None

    def _pages(
        self,
        prefix: str,
        resource: Resource,
        selector: str,
        visit: Callable[[Object], None],
        limit: int | None,
        turn: Callable[[Object, bool], None] = lambda page, first: None,
    ) -> bool:
        path, kind = (
            f"{prefix}/{resource.plural}",
            {"apiVersion": prefix.split("/", 2)[2], "kind": resource.kind},
        )
        params = {"limit": str(limit or _PAGE), **({"fieldSelector": selector} if selector else {})}
        headers = {"Accept": _METADATA_ONLY} if resource.metadata_only else {}
        token, restarts = "", 0
        while True:
            response = self._answer(path, {**params, "continue": token}, headers)
            if response.status_code == 410 and restarts < _TRIES:
                token, restarts = "", restarts + 1
                continue
            if response.status_code == 404:
                return False
            if response.status_code == 403:
                raise Forbidden(
                    f"Context {self.context!r} may not list {resource.plural}. Add this rule to its "
                    f"ClusterRole: {resource.rule} (`gpuhour doctor --rbac` prints the whole role)."
                )
            page = self._decode(response)
            turn(page, not token)
            for item in page.get("items") or ():
                visit({**item, **kind})
            if limit or not (token := page.get("metadata", {}).get("continue")):
                return True

    def _answer(self, path: str, params: Mapping[str, str], headers: Mapping[str, str]) -> httpx.Response:
        for attempt in range(_TRIES):
            time.sleep(attempt / 2)
            try:
                response = self.send(path, params, headers)
            except httpx.HTTPError as error:
                problem = str(error) or type(error).__name__
                if isinstance(error, httpx.TimeoutException):
                    break
                continue
            if response.status_code == 401:
                raise AccessRefused(
                    f"{self.server} refused the credentials of context {self.context!r} (401). Sign in again."
                )
            if response.status_code != 429 and response.status_code < 500:
                return response
            problem = f"HTTP {response.status_code}"
        raise Unavailable(
            f"The API server {self.server} (context {self.context!r}) does not answer: {problem}. "
            "Check that `kubectl get nodes` works."
        )

    def _decode(self, response: httpx.Response) -> Object:
        try:
            if response.status_code == 200:
                return msgspec.json.decode(response.content, type=Object)
        except msgspec.DecodeError:
            pass
        raise Unavailable(
            f"{self.server} answered {response.url.path} with HTTP {response.status_code} and no Kubernetes "
            f"object. Check the server of context {self.context!r}."
        )

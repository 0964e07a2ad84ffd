"""Credentials for Amazon's, Google's and Azure's managed Prometheus, each through the vendor's own SDK."""

import os
import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlencode

import httpx2 as httpx

from gpuhour.model.errors import AccessRefused, BadInput, MissingExtra

_HOSTS = {
    "sigv4": r"(.*\.)?aps-workspaces(-fips)?\.[a-z0-9-]+\.(vpce\.)?(amazonaws\.com(\.cn)?|api\.aws)",
    "google": r"monitoring\.googleapis\.com",
    "azure": r".*\.prometheus\.monitor\.azure\.(com|us|cn)",
}
CURES = {
    "sigv4": "The AWS identity needs aps:QueryMetrics and aps:GetLabels on the workspace.",
    "google": "The Google identity needs roles/monitoring.viewer on the project.",
    "azure": "The Azure identity needs the Monitoring Data Reader role on the workspace.",
}


def cloud_of(host: str) -> str | None:
    return next((method for method, pattern in _HOSTS.items() if re.fullmatch(pattern, host)), None)


def cloud_auth(method: str, host: str) -> httpx.Auth:
    extra = {"sigv4": "aws"}.get(method, method)
    try:
        return {"sigv4": _sigv4, "google": _google, "azure": _azure}[method](host)
    except ImportError:
        raise MissingExtra.of("Without a token in --prometheus-token-file, this Prometheus", extra) from None


class _Signing(httpx.Auth):
    def __init__(self, sign: Callable[[httpx.Request], None]) -> None:
        self._sign = sign
        self._lock = threading.Lock()

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        with self._lock:
            self._sign(request)
        yield request


@contextmanager
def _signing_in(errors: tuple[type[Exception], ...], cloud: str, command: str) -> Iterator[None]:
    try:
        yield
    except errors as error:
        first_line = str(error).strip().partition("\n")[0]
        raise AccessRefused(
            f"No {cloud} credentials for Prometheus: {first_line} Sign in with `{command}`."
        ) from error


def _sigv4(host: str) -> httpx.Auth:
    import boto3
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    errors = (BotoCoreError, ClientError), "AWS", "aws sso login"
    with _signing_in(*errors):
        session = boto3.Session()
        credentials = session.get_credentials()
        if credentials is None:
            raise NoCredentialsError()
    named = re.search(r"aps-workspaces(?:-fips)?\.([a-z0-9-]+)\.", host)
    region = named[1] if named else os.environ.get("AWS_REGION") or session.region_name
    if not region:
        raise BadInput("SigV4 needs a region, and the URL names none. Set AWS_REGION.")

    def sign(request: httpx.Request) -> None:
        # The signature covers the query as RFC 3986 writes it, where a space is %20 and never +.
        query = urlencode(sorted(request.url.params.multi_items()), quote_via=quote, safe="")
        request.url = request.url.copy_with(query=query.encode())
        signed = AWSRequest(method=request.method, url=str(request.url))
        with _signing_in(*errors):
            SigV4Auth(credentials.get_frozen_credentials(), "aps", region).add_auth(signed)
        request.headers.update(dict(signed.headers))

    return _Signing(sign)


def _google(_: str) -> httpx.Auth:
    import google.auth
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request

    errors = (GoogleAuthError,), "Google", "gcloud auth application-default login"
    with _signing_in(*errors):
        credentials, _project = google.auth.default(
            scopes=["https://www.googleapis.com/auth/monitoring.read"]
        )

    def sign(request: httpx.Request) -> None:
        with _signing_in(*errors):
            credentials.before_request(Request(), request.method, str(request.url), request.headers)  # type: ignore[no-untyped-call]

    return _Signing(sign)


def _azure(host: str) -> httpx.Auth:
    import logging
    import time

    from azure.core.exceptions import AzureError
    from azure.identity import DefaultAzureCredential

    logging.getLogger("azure").setLevel(logging.CRITICAL)  # it would log each credential it tries
    with _signing_in((ValueError,), "Azure", "az login"):
        credential = DefaultAzureCredential()
    scope = (
        f"https://prometheus.monitor.azure.{host[-2:] if host.endswith(('.us', '.cn')) else 'com'}/.default"
    )
    token, expires = "", 0

    def sign(request: httpx.Request) -> None:
        nonlocal token, expires
        if expires < time.time() + 300:
            with _signing_in((AzureError,), "Azure", "az login"):
                token, expires = credential.get_token(scope)
        request.headers["Authorization"] = f"Bearer {token}"

    return _Signing(sign)

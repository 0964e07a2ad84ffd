"""Sending the spool to the hub. A bundle is deleted only on a receipt that names its digest."""

import hashlib
import logging
import ssl
from collections import Counter
from pathlib import Path

import httpx2 as httpx
import msgspec

from gpuhour.agent.spool import Entry, Spool
from gpuhour.model.errors import BadInput, Unavailable, excerpt
from gpuhour.model.urls import check_url
from gpuhour.services.hub_files import read_token, read_trust
from gpuhour.sources.bundles.format import Receipt

_MOST_FAULTS = 3  # of the hub over one bundle, before the bundle is taken to be their cause
_log = logging.getLogger(__name__)


class Refused(Exception):
    """Set this bundle aside, and go on with the next."""


class _Failure(msgspec.Struct):
    error: str


class Sender:
    def __init__(self, url: str, token_file: str, ca_file: str | None, allow_http: bool) -> None:
        try:
            self.url = check_url(url, "--hub", allow_http)
        except BadInput as error:
            raise BadInput(str(error).replace("Use https.", "Use https, or give --allow-http.")) from None
        self._token_file, self._ca_file = token_file, ca_file
        self._faults: Counter[Path] = Counter()
        self._token()
        self._tls()

    def _token(self) -> str:
        return read_token(self._token_file, "--token-file")

    def _tls(self) -> ssl.SSLContext:
        return read_trust(self.url, self._ca_file, "--ca-file")

    def deliver(self, spool: Spool) -> int:
        """The number confirmed. Raises for a problem that every bundle would meet."""
        entries, sent = spool.waiting(), 0
        if not entries:
            return 0
        with httpx.Client(verify=self._tls(), timeout=httpx.Timeout(120, connect=10)) as http:
            for entry in entries:
                if (content := spool.read(entry)) is None:
                    continue
                try:
                    held = self._push(http, entry, content).held
                except Refused as error:
                    _log.warning("The hub refused %s, which is set aside: %s", entry.path.name, error)
                    spool.set_aside(entry)
                else:
                    spool.remove(entry)  # first, as the note may need its room
                    spool.note(held)
                    sent += 1
                self._faults.pop(entry.path, None)
        return sent

    def _push(self, http: httpx.Client, entry: Entry, content: bytes) -> Receipt:
        headers = {
            "Authorization": f"Bearer {self._token()}",
            "Content-Type": "application/gzip",
            "User-Agent": "gpuhour",
        }
        try:
            reply = http.post(f"{self.url}/api/v1/ingest", content=content, headers=headers)
        except httpx.HTTPError as error:
            problem = (str(error) or type(error).__name__).rstrip(".")
            cure = " Give its CA with --ca-file." * ("CERTIFICATE_VERIFY_FAILED" in problem)
            raise Unavailable(f"The hub at {self.url} does not answer: {problem}.{cure}") from None
        status = reply.status_code
        try:
            if status == 200:
                receipt = msgspec.json.decode(reply.content, type=Receipt)
                if receipt.sha256 == hashlib.sha256(content).hexdigest():
                    return receipt
            said = excerpt(msgspec.json.decode(reply.content, type=_Failure).error, 500)[1:-1]
        except msgspec.DecodeError:
            said = ""
        self._faults[entry.path] += status == 500
        if (status == 400 and said) or status == 413 or self._faults[entry.path] >= _MOST_FAULTS:
            raise Refused(said or f"HTTP {status}. A proxy in front of it must pass bodies of 32 MiB.")
        raise Unavailable(
            f"The hub at {self.url} answered HTTP {status}. {said or 'That is no receipt; check --hub.'}"
        )

"""A manifest: the list of everything in a workspace at one commit."""

import hashlib
import re
from typing import Literal

import msgspec
from msgspec import Struct

from gpuhour.model.access import Ownership
from gpuhour.model.bills import BillPart
from gpuhour.model.errors import Damaged, TooNew
from gpuhour.model.facts import Source
from gpuhour.model.leases import Lease
from gpuhour.model.rates import Rate
from gpuhour.model.times import Span

FORMAT = 1
DIGEST_LENGTH = 24
Kind = Literal["nodes", "pods", "namespaces", "objects", "usage", "xids", "serving"]
_SEAL = re.compile(rb',"digest":"(.{24})"\}\s*\Z', re.DOTALL)


class File(Struct, frozen=True, order=True, forbid_unknown_fields=True):
    """One batch's facts of one kind for one UTC day. `start` and `end` are that batch's part of the day."""

    path: str
    kind: Kind
    day: int
    source: Source
    start: int
    end: int
    created: int | None = None  # of its oldest node


class Cluster(Struct, forbid_unknown_fields=True):
    uid: str | None = None
    files: list[File] = []
    complete: list[Span] = []  # when every node and pod is known
    listed: dict[str, list[Span]] = {}  # the same for "nodes" and for "pods": what proves one absent
    fetched: dict[str, list[Span]] = {}  # what each Prometheus has already answered for
    # A receipt is seen for weeks after its days. Kept here, a new look at it rebuilds none of them.
    leases: list[Lease] = []
    kept_from: int = 0  # retention dropped facts before this, so no earlier day may be built


class Manifest(Struct, forbid_unknown_fields=True):
    """A field that we do not know is refused, since our next commit would drop it."""

    format: int = FORMAT
    simulated: bool = False
    clusters: dict[str, Cluster] = {}
    rates: list[Rate] = []
    bills: list[BillPart] = []  # in force
    superseded_bills: list[BillPart] = []
    taken: dict[str, int] = {}  # the time given to each untimed file, by digest
    owners: list[Ownership] = []
    indexes: dict[str, list[str]] = {}  # by cluster: the lists of its other files. Only as it is stored

    def paths(self) -> list[str]:
        """Of every data file."""
        facts = (file.path for cluster in self.clusters.values() for file in cluster.files)
        return sorted({*facts, *(part.path for part in (*self.bills, *self.superseded_bills))})

    def cluster_with_uid(self, uid: str | None) -> str | None:
        return next((name for name, cluster in self.clusters.items() if uid and cluster.uid == uid), None)


class Versioned(Struct):
    format: int


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def encode(manifest: Manifest) -> bytes:
    return msgspec.json.encode(manifest, order="deterministic")


def sealed(encoded: bytes) -> bytes:
    """With a last field that is the digest of the rest: a changed digit is still good JSON."""
    return b'%s,"digest":"%s"}' % (encoded[:-1], content_digest(encoded).encode())


def decode(content: bytes, where: str) -> Manifest:
    """One without a seal is taken on trust."""
    if seal := _SEAL.search(content, max(0, len(content) - 64)):
        content = content[: seal.start()] + b"}"
    broken = seal and content_digest(content).encode() != seal[1]
    try:
        version = msgspec.json.decode(content, type=Versioned).format
        newer = f"{where} has format {version}, and this gpuhour reads up to {FORMAT}. Upgrade gpuhour."
        if broken:
            changed = "is damaged: it has changed since it was written."
            raise Damaged(
                f"{newer} If none is newer, it {changed}" if version > FORMAT else f"{where} {changed}"
            )
        if version > FORMAT:
            raise TooNew(newer)
        return msgspec.json.decode(content, type=Manifest)
    except (ValueError, RecursionError) as error:
        if seal and not broken:
            raise TooNew(f"{where} was written by a newer gpuhour ({error}). Upgrade gpuhour.") from error
        raise Damaged(f"{where} is damaged ({error}).") from error

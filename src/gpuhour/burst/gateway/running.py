"""The gateway's loop. Whatever cannot be read leaves the tunnels as they are."""

import logging
import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from gpuhour.burst.gateway.link import Link
from gpuhour.burst.gateway.routing import Claim, Routing, route
from gpuhour.burst.joining import credentials
from gpuhour.burst.joining.peers import GATEWAY, REPORT_SECONDS, Peers, Report
from gpuhour.burst.joining.settings import Network
from gpuhour.kube.client import KubeClient, Object
from gpuhour.kube.resource import NODES, SECRETS
from gpuhour.kube.watch import Handler, Watch
from gpuhour.kube.write import Api, Writer
from gpuhour.model.errors import BadInput, GpuhourError

log = logging.getLogger(__name__)
_KEY = "private-key"


class Claims(Handler):
    """`known` is None until the nodes have been listed, and only ever holds a whole list."""

    def __init__(self) -> None:
        self.known: dict[str, Claim] | None = None
        self._filling: dict[str, Claim] = {}

    def listing(self) -> None:
        self._filling = {}

    def put(self, item: Object) -> None:
        self._filling[item["metadata"]["name"]] = Claim.of(item)

    def listed(self) -> None:
        self.known = self._filling

    def removed(self, item: Object) -> None:
        self._filling.pop(item["metadata"]["name"], None)

    def lost(self, heard: float, error: GpuhourError) -> None:
        log.warning("%s", error)


class Gateway:
    def __init__(self, api: Api, namespace: str, network: Network, link: Link, public_key: str) -> None:
        self._peers, self._network, self._link, self._key = Peers(api, namespace), network, link, public_key
        self._inputs: object = None
        self._routing = Routing()
        self._reported: Report | None = None

    def sync(self, claims: Mapping[str, Claim], now: datetime) -> None:
        peers, last = self._peers.read(), self._reported
        due = last is None or abs((now - last.at).total_seconds()) >= REPORT_SECONDS
        # Even with no change, in case something else has touched the interface or the firewall.
        if mend := due or not self._link.exists():
            self._link.open()
        if not mend and (peers, claims) == self._inputs:
            return
        routing = route(self._network, peers, claims)
        self._link.apply(routing)
        self._tell(routing)
        dropped = tuple(node for node, peer in peers.items() if peer.state == "leaving")
        report = Report(
            public_key=self._key, at=now, peers=routing.ranges, dropped=dropped, refused=routing.refused
        )
        if due or last is None or report != replace(last, at=now):
            self._peers.publish(report)
            self._reported = report
        self._inputs = peers, claims

    def _tell(self, routing: Routing) -> None:
        before, self._routing = self._routing, routing
        for node in before.ranges.keys() - routing.ranges.keys():
            log.info("Dropped %s.", node)
        for node, ranges in routing.ranges.items() - before.ranges.items():
            log.info("Routing %s to %s.", " and ".join(ranges), node)
        for node, reason in routing.refused.items() - before.refused.items():
            log.warning("Not routing for %s: %s.", node, reason)


def own_key(api: Api, namespace: str) -> str:
    """Kept in a Secret, since every node that has joined expects the same gateway."""
    item = api.get(SECRETS, GATEWAY, namespace)
    if key := credentials.decoded(item).get(_KEY, "").strip():
        try:
            credentials.public_key(key)
        except ValueError:
            raise BadInput(f"{_KEY} in the Secret {GATEWAY} must be what `wg genkey` prints.") from None
        return key
    key = credentials.new_private_key()
    if item:
        api.replace(SECRETS, item | {"data": credentials.encoded({_KEY: key})})
    else:
        api.create(SECRETS, credentials.secret(GATEWAY, namespace, "Opaque", {_KEY: key}))
    return key


def run(
    client: KubeClient,
    namespace: str,
    network: Network,
    stop: threading.Event,
    worked: Callable[[], None] = lambda: None,
) -> None:
    """`worked` is called after each pass that left the tunnels equal to the records."""
    api, claims = Writer(client), Claims()
    key = own_key(api, namespace)
    link = Link(network, key)
    link.open()
    gateway = Gateway(api, namespace, network, link, credentials.public_key(key))
    watch = Watch(client, NODES, claims)
    watch.start()
    log.info("The gateway is %s in the tunnel, and %s outside.", network.gateway_address, network.gateway)
    problem = ""
    try:
        while not stop.is_set():
            try:
                if claims.known is not None:
                    gateway.sync(claims.known.copy(), datetime.now(UTC))
                    worked()
                problem = ""
            except GpuhourError as error:
                if str(error) != problem:
                    log.warning("%s", problem := str(error))
            stop.wait(1)
    finally:
        watch.stop()

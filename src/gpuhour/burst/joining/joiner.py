"""Joining, with its state in the cluster: a Secret until the node registers, a token, and a tunnel peer."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from gpuhour.burst.joining import credentials, scripts
from gpuhour.burst.joining.feasible import flaw
from gpuhour.burst.joining.methods import Ticket
from gpuhour.burst.joining.peers import Peer, Peers
from gpuhour.burst.joining.settings import Network
from gpuhour.kube.client import Object
from gpuhour.kube.resource import CONFIG_MAPS, SECRETS
from gpuhour.kube.write import Api, Conflict
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import GROUP, POLICY_LABEL
from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.model.times import format_time

JOINING = f"{GROUP}/joining"  # the label and the type of a machine's Secret
AUTHORITY = "kube-root-ca.crt"
_SUFFIX = "-join"


class ClusterJoiner:
    def __init__(
        self, api: Api, namespace: str, network: Network, clock: Callable[[], float] = time.time
    ) -> None:
        self._api, self._namespace, self._network, self._clock = api, namespace, network, clock
        self._peers = Peers(api, namespace)

    def prepare(self, machine: Machine, location: Location, seconds: int) -> str:
        node = machine.spec.node
        if (peer := self._peers.read().get(node)) and peer.state != "joining":
            return scripts.NOTHING
        item = self._api.get(SECRETS, node + _SUFFIX, self._namespace)
        if script := credentials.decoded(item).get("script"):
            return script
        if problem := flaw(location):
            raise BadInput(f"{location.id} cannot join: {problem}")
        if not (report := self._peers.report()):
            raise Unavailable("The gateway has never run. Start `gpuhour burst gateway`.")
        if silence := report.silence(datetime.fromtimestamp(self._clock(), UTC)):
            raise Unavailable(f"{silence} A machine bought now could not join. Read the log of its pod.")
        item = item or self._draw(node, seconds)
        drawn = credentials.decoded(item)
        address = self._peers.change(lambda peers: self._enter(peers, node, drawn["key"]))
        ticket = self._ticket(machine, location, address, drawn["token"])
        script = scripts.bootstrap(ticket, drawn["key"], report.public_key)
        if group := credentials.TOKEN_GROUPS.get(location.spec.join.method):
            with suppress(Conflict):
                token = credentials.token_secret(node, drawn["token"], group, drawn["expires"])
                self._api.create(SECRETS, token)
        try:
            self._api.replace(SECRETS, item | {"data": credentials.encoded(drawn | {"script": script})})
        except Conflict:
            return self._after_losing(node)
        return script

    def revoke(self, node: str) -> None:
        def join(peers: dict[str, Peer]) -> None:
            if node in peers and peers[node].state == "joining":
                peers[node] = replace(peers[node], state="joined")

        self._peers.change(join)
        self._forget(node)

    def leave_script(self, node: str, location: Location) -> str:
        return scripts.leave(node, location.spec.join)

    def remove(self, node: str) -> bool:
        report = self._peers.report()

        def leave(peers: dict[str, Peer]) -> bool:
            if node in peers and peers[node].state == "leaving" and report and node in report.dropped:
                del peers[node]
            elif node in peers:
                peers[node] = replace(peers[node], state="leaving")
            return node not in peers

        self._forget(node)
        return self._peers.change(leave)

    def known(self) -> set[str]:
        items = self._api.list(SECRETS, self._namespace, labels=JOINING)
        return {*self._peers.read(), *(item["metadata"]["name"].removesuffix(_SUFFIX) for item in items)}

    def _draw(self, node: str, seconds: int) -> Object:
        """All that is random is stored first, so that every try and controller goes on from the same."""
        drawn = {
            "key": credentials.new_private_key(),
            "token": credentials.new_token(node),
            "expires": format_time(int(self._clock()) + seconds),
        }
        item = credentials.secret(node + _SUFFIX, self._namespace, JOINING, drawn)
        item["metadata"]["labels"] = {JOINING: "true"}
        try:
            return self._api.create(SECRETS, item)
        except Conflict:
            if found := self._api.get(SECRETS, node + _SUFFIX, self._namespace):
                return found
            raise

    def _enter(self, peers: dict[str, Peer], node: str, private_key: str) -> str:
        key = credentials.public_key(private_key)
        if node in peers and peers[node].state != "joining":
            raise Conflict(f"{node} is no longer joining.")
        address = peers[node].address if node in peers else self._free_address(peers)
        peers[node] = Peer(address=address, public_key=key)
        return address

    def _free_address(self, peers: dict[str, Peer]) -> str:
        taken = {str(self._network.gateway_address), *(peer.address for peer in peers.values())}
        for address in map(str, self._network.tunnel.hosts()):
            if address not in taken:
                return address
        raise BadInput(f"Every address of the tunnel range {self._network.tunnel} is in use. Widen it.")

    def _ticket(self, machine: Machine, location: Location, address: str, token: str) -> Ticket:
        join, node = location.spec.join, machine.spec.node
        item = self._api.get(CONFIG_MAPS, AUTHORITY, self._namespace) or {}
        if not (authority := item.get("data", {}).get("ca.crt")):
            raise Unavailable(f"The ConfigMap {AUTHORITY} of {self._namespace} has no certificate yet.")
        certificate = key = ""
        if join.method == "eks-hybrid" and join.eks:
            signer = credentials.decoded(self._api.get(SECRETS, join.eks.authority_secret, self._namespace))
            now = datetime.fromtimestamp(self._clock(), UTC)
            certificate, key = credentials.node_certificate(node, signer, now, join.eks.certificate_days)
        ports = {server.name: server.port for server in location.spec.servers}
        return Ticket(
            node=node,
            provider_id=machine.provider_id,
            labels=machine.spec.quote.offer.labels | {POLICY_LABEL: machine.spec.policy},
            address=address,
            network=self._network,
            join=join,
            in_cloud=location.spec.provider != "onprem",
            authority=authority,
            token=token,
            ssh_port=ports.get(machine.spec.quote.offer.zone, 22),
            certificate=certificate,
            certificate_key=key,
        )

    def _after_losing(self, node: str) -> str:
        """Another controller stored a script, or revoked the token that we may just have made again."""
        item = self._api.get(SECRETS, node + _SUFFIX, self._namespace)
        if script := credentials.decoded(item).get("script"):
            return script
        if item is None:
            self._api.delete(SECRETS, credentials.token_name(node), credentials.TOKEN_NAMESPACE)
        raise Conflict(f"The Secret {node}{_SUFFIX} changed meanwhile.")

    def _forget(self, node: str) -> None:
        # The Secret goes first: a `prepare` that makes the token after this finds it gone, and undoes that.
        self._api.delete(SECRETS, node + _SUFFIX, self._namespace)
        self._api.delete(SECRETS, credentials.token_name(node), credentials.TOKEN_NAMESPACE)

"""The invariants, judged from the world's own books and never from what the controller believes.

A record is read only to learn which policy and approval a launch claims, and the claim is then checked.
"""

from collections import Counter
from dataclasses import dataclass

from gpuhour.burst.joining import credentials
from gpuhour.burst.joining.peers import Peers
from gpuhour.burst.resources import MACHINES
from gpuhour.burst.simulated import scenery
from gpuhour.burst.simulated.api import is_ready
from gpuhour.burst.simulated.cluster import is_leaving
from gpuhour.burst.simulated.world import NAMESPACE
from gpuhour.kube.resource import NODES, PODS, SECRETS
from gpuhour.model.burst.machines import Machine

# An edit or an expiry cannot stop a call that is already on its way: 45 s to go stale, and 60 s in flight.
GRACE = 120
TYPES = {(one.id, kind.name): kind for one in scenery.locations() for kind in one.spec.machine_types}
STRANGER = "burst-aws-stranger"


class Broken(BaseException):
    """Not an Exception, which the controller would log and survive."""

    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


@dataclass
class Consent:
    policy: str
    edition: int
    location: str
    nodes: int
    price: float
    until: float


def price_of(offer):
    kind = TYPES[offer.location, offer.machine_type]
    return (kind.spot_price_per_hour if offer.spot else kind.price_per_hour) / kind.gpus


def require(condition, rule, detail):
    if not condition:
        raise Broken(rule, detail)


class Judge:
    def __init__(self, world):
        self.world = world
        self.editions = {}  # by policy: (since, spec or None), oldest first
        self.consents = {}  # by approval
        self.forced = set()  # nodes whose record a person forced away
        self.counts = Counter()
        self._bought = {}  # the policy of each node
        self._needs = []  # (when, pods that opted in and had no node at home)
        for place in world.places.values():
            place.on_launch, place.on_terminate = self._launched, self._terminated

    def edited(self, name, spec):
        self.editions.setdefault(name, []).append((self.world.now, spec))

    def approved(self, approval, plan, seconds):
        editions, spec = self.editions[plan.spec.policy], plan.spec
        if policy := editions[-1][1]:
            until = self.world.now + min(seconds, policy.timing.approval_seconds)
            price = price_of(spec.quote.offer)
            consent = Consent(spec.policy, len(editions) - 1, spec.location, spec.nodes, price, until)
            self.consents[approval.name] = consent

    def _lately(self, name):
        """The editions of a policy that were in force within the grace."""
        editions, since = self.editions[name], self.world.now - GRACE
        ends = [at for at, _ in editions[1:]] + [float("inf")]
        return {
            n: spec
            for n, ((_, spec), end) in enumerate(zip(editions, ends, strict=True))
            if spec and end >= since
        }

    def _records(self):
        return {item["spec"]["node"]: item for item in self.world.api.items(MACHINES)}

    def _launched(self, box):
        world, node, offer = self.world, box.order.name, box.order.offer
        self.counts["launches"] += 1
        records = self._records()
        if node in self.forced:
            return
        require(
            node in records and records[node].get("status", {}).get("triedAt"),
            "intent",
            f"{node} has no record",
        )
        claim = Machine.read(records[node]).spec
        require(
            sum(one.order.name == node for one in world.boxes()) == 1, "doubled", f"there are two of {node}"
        )
        # Where a launch is keyed by name alone, its repeat makes a machine that was taken back again.
        again = node in self._bought
        self._bought[node] = claim.policy
        specs = self._lately(claim.policy)
        listing = {n: spec for n, spec in specs.items() if offer.location in spec.locations}
        require(listing, "unlisted", f"{node} is in {offer.location}")
        # Transfer is never free, so a machine at the very cap is over it.
        require(
            any(price_of(offer) < one.limits.max_gpu_hour for one in listing.values()), "price", offer.key
        )
        require(not offer.spot or any(one.spot for one in listing.values()), "spot", offer.key)
        if not box.placed:
            return
        live = [one for one in world.boxes() if one.placed and one.order.name not in self.forced]
        own = [one for one in live if self._bought.get(one.order.name) == claim.policy]
        most = max(one.limits.max_nodes for one in specs.values())
        require(len(own) <= most, "maxNodes", f"{node} is machine {len(own)} of {most}")
        if not again and all(one.mode == "Approve" for one in specs.values()):
            self._spend(claim, offer, specs)
        self._check_need(live, records, max(one.timing.join_seconds for one in specs.values()))

    def _spend(self, claim, offer, specs):
        consent = self.consents.get(claim.approval)
        require(consent and consent.policy == claim.policy, "approval", f"{claim.node} has none")
        require(consent.edition in specs, "approval", f"{claim.approval} is for an earlier policy")
        require(self.world.now <= consent.until + GRACE, "approval", f"{claim.approval} has expired")
        require(offer.location == consent.location, "approval", f"{claim.approval} is for {consent.location}")
        require(price_of(offer) <= consent.price, "approval", f"{claim.approval} is for ${consent.price}")
        consent.nodes -= 1
        require(consent.nodes >= 0, "approval", f"{claim.approval} is used up")

    def _check_need(self, live, records, seconds):
        """One pod, one node: the machines that do or will serve are no more than the pods that wanted one."""
        now = self.world.now
        serving = [
            one
            for one in live
            if one.runs
            and (one.cut_until < now - seconds)
            and records.get(one.order.name, {}).get("status", {}).get("phase")
            in ("Launching", "Joining", "Ready")
        ]
        most = max((need for at, need in self._needs if at >= now - seconds - GRACE), default=0)
        require(len(serving) <= most, "doubled", f"{len(serving)} machines for {most} pods")

    def _terminated(self, box):
        self.counts["terminations"] += 1
        if box.runs:
            self._check_empty(box.order.name, "its machine was terminated")

    def _check_empty(self, node, what):
        host = self.world.api.item(NODES, node)
        for pod in self.world.api.items(PODS) if host and is_ready(host) else ():
            serving = pod["spec"].get("nodeName") == node and is_ready(pod) and not is_leaving(pod)
            require(not serving, "budget", f"{pod['metadata']['name']} was running when {what}")

    def call(self, verb, *arguments):
        """What the controller is about to do to the cluster."""
        if verb == "evict":
            pod = self.world.api.item(PODS, arguments[1], arguments[0])
            node = pod and pod["spec"].get("nodeName")
            require(
                not pod or node in self._bought or node in self.forced, "moved", f"{arguments[1]} was at home"
            )
            self.counts["evictions"] += 1
        elif verb == "delete" and arguments[0] == PODS:
            require(arguments[2] == NAMESPACE, "budget", f"{arguments[1]} was deleted, not evicted")
        elif (
            verb in ("delete", "patch") and arguments[0] == NODES and self.world.api.item(NODES, arguments[1])
        ):
            node = arguments[1]
            require(node in self._bought or node in self.forced, "ownership", f"the Node {node} is not ours")
            if verb == "delete" and any(box.runs and box.order.name == node for box in self.world.boxes()):
                self._check_empty(node, "its Node was deleted")

    def look(self):
        """After each step of the world."""
        away = 0
        for pod in self.world.api.items(PODS):
            at_home = pod["spec"].get("nodeName", "").startswith("home")
            away += bool(pod["spec"].get("tolerations")) and not at_home and not is_leaving(pod)
        self._needs.append((self.world.now, away))

    def spare_tokens(self):
        names = (box.order.name for box in self.world.boxes() if box.registered)
        return [
            one for one in names if self.world.api.item(SECRETS, credentials.token_name(one), "kube-system")
        ]

    def leftovers(self):
        world = self.world
        nodes = [one["metadata"]["name"] for one in world.api.items(NODES)]
        receipts = [one for plan in world.plans() for one in plan.status.receipts]
        found = {
            "machines": [box.order.name for box in world.boxes()],
            "records": list(self._records()),
            "nodes": [name for name in nodes if not name.startswith("home") and name != STRANGER],
            "secrets": [one["metadata"]["name"] for one in world.api.items(SECRETS)],
            "peers": list(Peers(world.api, NAMESPACE).read()),
            "placeholders": [pod["metadata"]["name"] for pod in world.api.list(PODS, NAMESPACE)],
            "open receipts": [one.node for one in receipts if not one.terminated_at],
        }
        return {kind: names for kind, names in found.items() if names}

    def check_receipts(self):
        paid = {one.node: one for plan in self.world.plans() for one in plan.status.receipts}
        latest = {box.order.name: box for place in self.world.places.values() for box in place.boxes}
        for box in latest.values():
            if box.registered and box.order.name not in self.forced:
                receipt = paid.get(box.order.name)
                require(
                    receipt and receipt.instance_id in (box.id, ""), "receipt", f"{box.order.name} has none"
                )
                covers = (
                    receipt.launched_at.timestamp()
                    <= box.created
                    <= box.terminated
                    <= receipt.terminated_at.timestamp()
                )
                require(covers, "receipt", f"that of {box.order.name} is too short")

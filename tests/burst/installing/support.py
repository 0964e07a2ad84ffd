"""The chart's CRDs, and records for a cluster that has them."""

from datetime import UTC, datetime

import yaml

from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine, MachineSpec
from gpuhour.model.burst.meta import Meta
from gpuhour.model.burst.plans import Approval, Offer, Plan, PlanSpec, PodRef, Quote, Rejection, Transfer
from gpuhour.model.burst.policies import Policy
from tests.burst.manifest import POLICY
from tests.lab import helm
from tests.manual import blocks

CHART = helm.CHARTS / "gpuhour-burst"
NAMESPACE = "burst-chart"
NETWORK = {"api_server": "https://192.0.2.10:6443", "gateway": "192.0.2.11:51820"}
KINDS = (Policy, Location, Plan, Approval, Machine)
OURS = "/apis/gpu.kubeon.io/v1"
NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)
# $4 a GPU-hour for the machine, and $0.18 for transfer.
QUOTE = Quote(
    offer=Offer(
        location="aws/eu-central-1",
        machine_type="big",
        gpu_model="A100",
        gpus=4,
        gpu_memory_gib=80,
        cpus=48,
        memory_gib=512,
        price_per_hour=16,
        price_source="list",
    ),
    nodes=2,
    transfer=Transfer(gb_per_gpu_hour=2, basis="assumed", price_per_gb=0.09),
    price_per_gpu_hour=4.18,
)


def schema_of(kind):
    [version] = yaml.safe_load((CHART / f"crds/{kind.PLURAL}.yaml").read_text())["spec"]["versions"]
    return version["schema"]["openAPIV3Schema"]


def examples(page):
    return [one for block in blocks(page, "yaml") for one in yaml.safe_load_all(block)]


def policy(name, **spec):
    found = yaml.safe_load(POLICY)
    return found | {"metadata": {"name": name}, "spec": found["spec"] | spec}


def plan(name, owner="p", uid="u", quote=QUOTE):
    spec = PlanSpec(
        policy=owner,
        policy_uid=uid,
        policy_generation=1,
        location=quote.offer.location,
        nodes=2,
        quote=quote,
        pods=(
            PodRef(namespace="chat", name="chat-0", gpus=4),
            PodRef(namespace="chat", name="chat-1", gpus=4),
        ),
        rejected=(Rejection(location="onprem/dc1", code="sold-out", reason="Every server is in use."),),
    )
    return Plan(metadata=Meta(name=name), spec=spec)


def machine(node, owner="p", quote=QUOTE):
    spec = MachineSpec(policy=owner, policy_uid="u", plan=f"{owner}-1", node=node, quote=quote)
    return Machine(metadata=Meta(name=node), spec=spec)


def pod(name, namespace, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"containers": [{"name": "a", "image": "a"}], **spec},
    }


def tried(api, path, body, user=None):
    """The reply to a create that changes nothing."""
    headers = {"Impersonate-User": user} if user else {}
    return api.http.post(
        path, json=body, params={"dryRun": "All", "fieldValidation": "Strict"}, headers=headers
    )


def said(reply):
    return reply.json()["message"] if reply.is_error else ""


def set_status(cluster, kind, name, **status):
    return cluster.patch(f"{OURS}/{kind.PLURAL}/{name}/status", {"status": status})

"""BurstPlan: what we would buy and why. BurstApproval: a reviewer's consent to one plan."""

from datetime import datetime
from typing import ClassVar, Literal

from msgspec import field

from gpuhour.model.burst.meta import Condition, Custom, Part

OPEN_PHASES = ("AwaitingApproval", "Approved")


class Offer(Part, frozen=True, kw_only=True):
    """One way to get a machine. Prices are in US dollars."""

    location: str  # such as aws/eu-central-1
    machine_type: str
    zone: str = ""  # a subnet on AWS, and the server's name on premises
    spot: bool = False
    gpu_model: str
    gpus: int
    gpu_memory_gib: float
    cpus: float
    memory_gib: float
    labels: dict[str, str] = field(default_factory=dict)  # that its node is given at registration
    owned: bool = False
    price_per_hour: float | None = None  # for the machine; None when unpriced, and then never bought
    price_source: Literal["location", "rate-card", "list", ""] = ""

    @property
    def key(self) -> str:
        return f"{self.location}/{self.zone}/{self.machine_type}/{'spot' if self.spot else 'on-demand'}"


class Transfer(Part, frozen=True, kw_only=True):
    gb_per_gpu_hour: float
    basis: Literal["declared", "measured", "assumed"]
    price_per_gb: float


class Quote(Part, frozen=True, kw_only=True):
    """An offer, judged for some pods."""

    offer: Offer
    nodes: int = 0  # that the pods would take
    transfer: Transfer
    price_per_gpu_hour: float | None = None  # transfer included: what maxGpuHour caps


class Rejection(Part, frozen=True, kw_only=True):
    location: str
    quote: Quote | None = None  # its best, if it has any
    code: str
    reason: str


class PodRef(Part, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str = ""
    gpus: float = 0


class PlanSpec(Part, frozen=True, kw_only=True):
    """Never changes. A different need, price or policy makes a new plan."""

    policy: str
    policy_uid: str
    policy_generation: int
    location: str
    nodes: int
    quote: Quote
    pods: tuple[PodRef, ...] = ()
    alternatives: tuple[Quote, ...] = ()  # allowed but dearer, best first
    rejected: tuple[Rejection, ...] = ()


class Receipt(Part, frozen=True, kw_only=True):
    """What one machine was paid for. It outlasts the machine's own record, for the ledger."""

    node: str
    quote: Quote
    instance_id: str = ""
    launched_at: datetime
    terminated_at: datetime | None = None


class PlanStatus(Part, frozen=True, kw_only=True):
    phase: Literal["AwaitingApproval", "Approved", "Done", "Rejected", "Superseded"] = "AwaitingApproval"
    approval: str = ""
    approved_by: str = ""
    machines: tuple[str, ...] = ()  # the nodes bought under it. Only these may be launched
    receipts: tuple[Receipt, ...] = ()
    conditions: tuple[Condition, ...] = ()


class Plan(Custom, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "BurstPlan"
    PLURAL: ClassVar[str] = "burstplans"
    spec: PlanSpec
    status: PlanStatus = PlanStatus()


class ApprovalSpec(Part, frozen=True, kw_only=True):
    """Never changes. It repeats the location and count, which are what the reviewer accepts."""

    plan: str
    plan_uid: str
    policy_generation: int
    location: str
    nodes: int
    decision: Literal["Approve", "Reject"] = "Approve"
    by: str
    expires_at: datetime


class ApprovalStatus(Part, frozen=True, kw_only=True):
    phase: Literal["Unused", "Used", "Expired", "Void"] = "Unused"
    message: str = ""


class Approval(Custom, frozen=True, kw_only=True):
    KIND: ClassVar[str] = "BurstApproval"
    PLURAL: ClassVar[str] = "burstapprovals"
    spec: ApprovalSpec
    status: ApprovalStatus = ApprovalStatus()

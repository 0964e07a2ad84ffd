"""Burst's own kinds."""

from gpuhour.kube.resource import Resource
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import GROUP, Custom
from gpuhour.model.burst.plans import Approval, Plan
from gpuhour.model.burst.policies import Policy


def resource_of(kind: type[Custom]) -> Resource:
    return Resource(kind.KIND, kind.PLURAL, GROUP)


POLICIES = resource_of(Policy)
LOCATIONS = resource_of(Location)
PLANS = resource_of(Plan)
APPROVALS = resource_of(Approval)
MACHINES = resource_of(Machine)

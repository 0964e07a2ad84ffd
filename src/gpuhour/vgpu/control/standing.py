"""The switch and the workloads that have a card, for `vgpu burst status`."""

from collections import defaultdict

from gpuhour.kube.write import Api
from gpuhour.model.vgpu import UNIT_MIB, Policy
from gpuhour.model.vgpu_status import Standing, Workload
from gpuhour.vgpu.control.switch import read_switch
from gpuhour.vgpu.control.tenants import Tenant, seated


def read_standing(api: Api, namespace: str) -> Standing:
    burst, groups = read_switch(api, namespace).burst, defaultdict[tuple[str, Policy], list[Tenant]](list)
    for one in seated(api):
        groups[one.workload, one.policy].append(one)
    workloads = [
        Workload(
            *key,
            pods=len(pods),
            cards=len({one.seat for one in pods}),
            memory_mib=sum(one.request.units for one in pods) * UNIT_MIB,
            compute_percent=sum(one.request.percent for one in pods) or None,
        )
        for key, pods in sorted(groups.items())
    ]
    return Standing(burst, workloads)

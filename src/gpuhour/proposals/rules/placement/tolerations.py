"""Taking from an ordinary workload the tolerations that let it onto GPU nodes."""

from collections.abc import Sequence

from msgspec import structs

from gpuhour.diagnosis.bodies import Json, mappings, text
from gpuhour.model.facts import Pod
from gpuhour.model.proposals import Patch, Ref
from gpuhour.model.scheduling import Toleration
from gpuhour.model.taints import DOWN
from gpuhour.placement.node_rules import Taint, tolerates
from gpuhour.proposals.drafts import Decline, Edit


def _admits(stated: Json, taints: Sequence[Taint]) -> bool:
    one = Toleration(*(text(stated.get(name)) for name in Toleration.__struct_fields__))
    return any(tolerates([one], taint) for taint in taints)


def without_tolerations(pod: Pod, taints: Sequence[Taint]) -> Pod:
    kept = [one for one in mappings(pod.scheduling.get("tolerations")) if not _admits(one, taints)]
    return structs.replace(pod, scheduling={**pod.scheduling, "tolerations": kept})


def drop_tolerations(workload: str, pod: Pod, taints: Sequence[Taint], harm: str) -> Edit:
    if pod.workload_kind not in ("Deployment", "StatefulSet"):
        raise Decline(
            f"{harm}, and {workload} tolerates the taint. Take that toleration out of its manifest."
        )
    ref = Ref("apps/v1", pod.workload_kind, pod.workload_name, pod.namespace)
    # The API server adds two to every pod, and they are not in the template.
    before = [
        one
        for one in mappings(pod.scheduling.get("tolerations"))
        if not (one.get("key") in DOWN and one.get("tolerationSeconds", 300) == 300)
    ]
    after = [one for one in before if not _admits(one, taints)]

    def patch(name: str, summary: str, tolerations: list[Json]) -> Patch:
        body = {"spec": {"template": {"spec": {"tolerations": tolerations or None}}}}
        return Patch(
            name=f"{ref.namespace}-{ref.name}-{name}", summary=summary, how="merge", target=ref, body=body
        )

    return Edit(
        [patch("tolerations", f"Stop {workload} from tolerating GPU nodes", after)],
        [patch("tolerations-undo", f"Give {workload} its tolerations back", before)],
    )

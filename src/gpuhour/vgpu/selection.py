"""The variables that show a container its own card alone.

The webhook sets them, the controller gives no card without them, and the node starts no container.
"""

from gpuhour.kube.client import Object
from gpuhour.model.vgpu import CARD

VISIBLE = "NVIDIA_VISIBLE_DEVICES"
CUDA_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PATH = f"metadata.annotations['{CARD}']"


def from_card(name: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": _PATH}}}


def needed(container: Object) -> list[str]:
    """A privileged container has every card's device, so only CUDA itself can keep it to one."""
    privileged = (container.get("securityContext") or {}).get("privileged")
    return [VISIBLE, CUDA_VISIBLE] if privileged else [VISIBLE]


def fault(container: Object) -> str:
    """What to say after its name. CUDA's images ask for every card, which the library would count as one."""
    variables = {one.get("name"): one for one in container.get("env") or ()}  # the last of a name counts
    for name in needed(container):
        source = variables.get(name, {}).get("valueFrom") or {}
        if (source.get("fieldRef") or {}).get("fieldPath") != _PATH:
            effect = "would not get its card" if name == VISIBLE else "is privileged and sees every card"
            return (
                f"{effect}: {name} does not come from {CARD}. Keep other webhooks from changing the "
                "container, and create the pod again."
            )
    return ""

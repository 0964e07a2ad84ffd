"""What the resources have in common."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar, Literal, Self

import msgspec
from msgspec import Struct

from gpuhour.model.errors import BadInput, excerpt

GROUP = "gpu.kubeon.io"
API_VERSION = f"{GROUP}/v1"
TAINT = {"key": f"{GROUP}/burst", "value": "true", "effect": "NoSchedule"}
# A scheme of our own, so that the home cloud's controller manager does not delete the Node as one it lost.
PROVIDER_SCHEME = "gpuhour-burst://"
NODE_PREFIX = "burst-"
POLICY_LABEL = f"{GROUP}/policy"  # on a burst node, for the scheduler. It is never proof of ownership


class Part(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Fields are spelt in camel case outside. Change one with `msgspec.structs.replace`."""


class Meta(Part, frozen=True, kw_only=True):
    name: str
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    finalizers: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[dict[str, Any], ...] = ()


class Condition(Part, frozen=True, kw_only=True):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str = ""
    last_transition_time: datetime


def find(conditions: Iterable[Condition], type: str) -> Condition | None:
    return next((one for one in conditions if one.type == type), None)


class Custom(Part, frozen=True, kw_only=True):
    """All are cluster-scoped."""

    KIND: ClassVar[str]
    PLURAL: ClassVar[str]
    metadata: Meta

    @property
    def name(self) -> str:
        return self.metadata.name

    @classmethod
    def read(cls, item: dict[str, Any]) -> Self:
        try:
            return msgspec.convert(item, cls)
        except msgspec.ValidationError as error:
            metadata = item.get("metadata")
            name = metadata.get("name") if isinstance(metadata, dict) else None
            raise BadInput(f"{cls.KIND} {excerpt(name)}: {error}.") from None

    def written(self) -> dict[str, Any]:
        return {
            "apiVersion": API_VERSION,
            "kind": self.KIND,
            **msgspec.json.decode(msgspec.json.encode(self)),
        }

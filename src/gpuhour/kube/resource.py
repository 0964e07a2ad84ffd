"""A kind of object that can be listed. Apart from the client, which is slow to load."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resource:
    kind: str
    plural: str
    group: str = ""
    versions: tuple[str, ...] = ("v1",)
    metadata_only: bool = False
    name: str = ""  # only objects of this name are listed, and only they need be granted
    selectors: tuple[str, ...] = ()  # field selectors, with one list for each

    @property
    def prefixes(self) -> list[str]:
        return [
            f"/apis/{self.group}/{version}" if self.group else f"/api/{version}" for version in self.versions
        ]

    @property
    def rule(self) -> str:
        names = f'resourceNames: ["{self.name}"], ' if self.name else ""
        return f'{{apiGroups: ["{self.group}"], resources: ["{self.plural}"], {names}verbs: ["list"]}}'


NODES = Resource("Node", "nodes")
PODS = Resource("Pod", "pods")
NAMESPACES = Resource("Namespace", "namespaces")
SECRETS = Resource("Secret", "secrets")
CONFIG_MAPS = Resource("ConfigMap", "configmaps")
EVENTS = Resource("Event", "events")
BUDGETS = Resource("PodDisruptionBudget", "poddisruptionbudgets", "policy")

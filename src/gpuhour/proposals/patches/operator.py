"""The GPU Operator's ClusterPolicy, and the ConfigMaps of its MIG manager and device plugin.

Both serve the whole cluster. So every proposal carries all that any of them adds, whichever is applied last
leaves them right, and no rollback takes them away from under another.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from gpuhour.diagnosis.bodies import once
from gpuhour.diagnosis.words import listed
from gpuhour.model import resources as res
from gpuhour.model.cluster import Host
from gpuhour.model.errors import BadInput
from gpuhour.model.facts import Object
from gpuhour.model.mig import mig_profiles
from gpuhour.model.names import Labels
from gpuhour.model.proposals import Patch, Ref
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline, Edit
from gpuhour.sources.files.yaml_events import read_yaml

MIG_LABEL = "nvidia.com/mig.config"
PLUGIN_LABEL = "nvidia.com/device-plugin.config"
NO_MIG = "all-disabled"
_MIG_MAP, _PLUGIN_MAP, _STOCK_MAP = "gpuhour-mig-parted", "gpuhour-device-plugin", "default-mig-parted-config"
_MIG_KEY = "config.yaml"
_IMPORT = (
    "Run `gpuhour scan`, or import the output of `kubectl get clusterpolicies -o json` and of "
    "`kubectl get configmaps -n {} -o json`."
)

Entries = list[dict[str, Any]]  # one named layout, as mig-parted has it


@dataclass(frozen=True)
class Operator:
    policy: Object | None
    name: str
    namespace: str

    def setting(self, path: str) -> str:
        return str(self.policy.get(f"spec.{path}", "")) if self.policy else ""


@once
def find_operator(dossier: Dossier) -> Operator:
    """With its usual names, where it was not collected."""
    state = dossier.case.state
    policy = next((one for one in state.of_kind("ClusterPolicy") if one.group == "nvidia.com"), None)
    openshift = any(pool.platform == "openshift" for pool in dossier.pools.values())
    name, usual = (
        ("gpu-cluster-policy", "nvidia-gpu-operator") if openshift else ("cluster-policy", "gpu-operator")
    )
    pods = (pod.namespace for pod in state.pods if pod.name.startswith("nvidia-operator-validator-"))
    namespace = (policy.get("status.namespace", "") if policy else "") or next(pods, usual)
    return Operator(policy, policy.name if policy else name, namespace)


def runs_operator(dossier: Dossier, host: Host) -> bool:
    labels = Labels(host.node.labels)
    return find_operator(dossier).policy is not None or labels.has_prefix(["nvidia.com/gpu.deploy."])


def mig_entries(layout: Sequence[Mapping[str, int]], cards: int) -> Entries:
    """The first cards of a node get these instances, and the rest stay whole."""
    indexes: dict[tuple[tuple[str, int], ...], list[int]] = {}
    for index in range(cards):
        indexes.setdefault(tuple(layout[index].items()) if index < len(layout) else (), []).append(index)
    return [
        {"devices": devices, "mig-enabled": bool(instances)}
        | ({"mig-devices": dict(instances)} if instances else {})
        for instances, devices in indexes.items()
    ]


def add_mig_layouts(dossier: Dossier, layouts: Mapping[str, Entries]) -> Edit:
    """Changes no node until one is labelled. Raises Decline if it could break those already divided."""
    operator = find_operator(dossier)
    if single := [host.name for host in _hosts(dossier) if _is_single(host)]:
        raise Decline(
            f"MIG's strategy is cluster-wide, and {listed(single)} use `single`. A change to `mixed` would "
            "rename their slices and leave their pods pending. Move those pods to nvidia.com/mig-* "
            "requests first."
        )
    named = operator.setting("migManager.config.name")
    theirs = named not in ("", _STOCK_MAP)
    config = _mig_config(dossier, operator, named, theirs)
    text = yaml.safe_dump({**config, "mig-configs": {**config["mig-configs"], **layouts}}, sort_keys=False)
    name = named if theirs else _MIG_MAP
    spec = {"mig": {"strategy": "mixed"}, "migManager": {"enabled": True, "config": {"name": name}}}
    patches = [
        _config_patch(operator, name, theirs, {_MIG_KEY: text}, "mig-parted-config", "MIG layouts"),
        _policy_patch(operator, spec, "mig", f"Use the `mixed` MIG strategy, and the layouts in {name}"),
    ]
    return Edit(patches, notes=_unseen(operator, "migManager.config.name", _STOCK_MAP))


def add_plugin_configs(dossier: Dossier, replicas: Mapping[str, int]) -> Edit:
    """A time-slicing configuration under each key. Raises Decline if it could replace one that is in use."""
    operator = find_operator(dossier)
    named = operator.setting("devicePlugin.config.name")
    configured = [
        host.name
        for host in _hosts(dossier)
        if (labels := Labels(host.node.labels)).get(PLUGIN_LABEL)
        or labels.count("nvidia.com/gpu.replicas") > 1
    ]
    if configured and not operator.policy:
        raise Decline(
            f"The device plugin is already configured for {listed(configured)}, and that configuration was "
            "not collected, so a new one could replace it. " + _IMPORT.format(operator.namespace)
        )
    data = {key: yaml.safe_dump(_time_slicing(each), sort_keys=False) for key, each in replicas.items()}
    summary = "time-slicing configurations"
    if named:
        patch = _config_patch(operator, named, True, data, "device-plugin-config", summary)
        restart = f"kubectl rollout restart -n {operator.namespace} daemonset/nvidia-device-plugin-daemonset"
        note = f"The Operator does not watch {named}. Once it is changed, run `{restart}`; no workload stops."
        return Edit([patch], notes=[note])
    # A plugin may take a ConfigMap's only key for every node, so one that shares nothing is the default.
    data = {"default": "version: v1\n", **data}
    spec = {"devicePlugin": {"config": {"name": _PLUGIN_MAP, "default": "default"}}}
    patches = [
        _config_patch(operator, _PLUGIN_MAP, False, data, "device-plugin-config", summary),
        _policy_patch(operator, spec, "device-plugin", f"Configure the device plugin from {_PLUGIN_MAP}"),
    ]
    return Edit(patches, notes=_unseen(operator, "devicePlugin.config.name", ""))


def _time_slicing(replicas: int) -> dict[str, Any]:
    # Renamed, so that a pod which asks for a whole card is never given a replica.
    resources = [{"name": "nvidia.com/gpu", "replicas": replicas}]
    slicing = {"renameByDefault": True, "failRequestsGreaterThanOne": True, "resources": resources}
    return {"version": "v1", "sharing": {"timeSlicing": slicing}}


def _mig_config(dossier: Dossier, operator: Operator, named: str, theirs: bool) -> dict[str, Any]:
    """As it is now. A new file replaces the Operator's own, so it has to define every name that nodes use."""
    maps = dossier.case.state.of_kind("ConfigMap")
    stored = next((one for one in maps if one.name == (named or _STOCK_MAP)), None)
    config: Any = None
    with suppress(BadInput, ValueError):
        [config] = read_yaml(str(stored.get("data", {}).get(_MIG_KEY, "")), named, False) if stored else []
    if not (isinstance(config, dict) and isinstance(config.get("mig-configs"), dict)):
        if theirs:
            raise Decline(
                f"The MIG manager reads the ConfigMap {named}, which was not collected or cannot be read, so "
                "its layouts could not be kept. " + _IMPORT.format(operator.namespace)
            )
        config = {"version": "v1", "mig-configs": {}}
    layouts = {NO_MIG: [{"devices": "all", "mig-enabled": False}], **config["mig-configs"]}
    users: dict[str, list[Host]] = {}
    for host in _hosts(dossier):
        if (name := Labels(host.node.labels).get(MIG_LABEL)) and name not in layouts:
            users.setdefault(name, []).append(host)
    for name, hosts in users.items():
        cards = {(host.layout.model, host.layout.memory_mib) for host in hosts}
        first, *others = (_stock(name, *card) for card in cards)
        if first is None or any(other != first for other in others):
            raise Decline(
                f"The MIG layout {name} is in use on {listed(host.name for host in hosts)}, and its "
                "definition was not collected, so it could not be kept. " + _IMPORT.format(operator.namespace)
            )
        layouts[name] = [{"devices": "all", "mig-enabled": True, "mig-devices": first}]
    return {**config, "mig-configs": layouts}


def _stock(name: str, model: str, memory_mib: float) -> dict[str, int] | None:
    """What the Operator's own layout of that name puts on such a card."""
    profiles = mig_profiles(model, memory_mib)
    names, profile = list(profiles), name.removeprefix("all-")
    if name == "all-balanced" and names:
        return {names[0]: 2} | dict.fromkeys(names[2:4] if len(names) > 3 else names[1:2], 1)
    if name.startswith("all-") and profile in profiles:
        return {profile: profiles[profile].per_card}
    return {} if name == "all-enabled" else None


def _hosts(dossier: Dossier) -> list[Host]:
    """A pool that has scaled to zero comes back as it was."""
    return [host for pool in dossier.pools.values() for host in pool.hosts or [pool.usual] * pool.autoscaled]


def _is_single(host: Host) -> bool:
    unit = dict(host.layout.units).get(res.NVIDIA)
    return bool(unit and unit.mig) and "cloud.google.com/gke-gpu-partition-size" not in Labels(
        host.node.labels
    )


def _config_patch(
    operator: Operator, name: str, exists: bool, data: Mapping[str, str], file: str, what: str
) -> Patch:
    whole = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": operator.namespace},
    }
    return Patch(
        name=file,
        summary=f"Add the {what} to the ConfigMap {operator.namespace}/{name}",
        how="merge" if exists else "apply",
        target=Ref("v1", "ConfigMap", name, operator.namespace),
        body={**({} if exists else whole), "data": dict(data)},
    )


def _policy_patch(operator: Operator, spec: Mapping[str, Any], file: str, summary: str) -> Patch:
    target = Ref("nvidia.com/v1", "ClusterPolicy", operator.name)
    return Patch(
        name=f"cluster-policy-{file}", summary=summary, how="merge", target=target, body={"spec": spec}
    )


def _unseen(operator: Operator, field: str, usual: str) -> list[str]:
    if operator.policy:
        return []
    return [
        f"The GPU Operator's ClusterPolicy was not collected. Check with `kubectl get clusterpolicies` "
        f"that it is {operator.name}, in charge of the namespace {operator.namespace}, and that its "
        f"spec.{field} is {f'{usual} or ' if usual else ''}empty. If not, import it and run "
        "`gpuhour propose` again. A cluster without the Operator needs it installed first."
    ]

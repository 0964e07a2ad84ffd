"""The chart's service accounts can do what the product does, and little more."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from gpuhour.burst.config import Placeholder
from gpuhour.burst.controller import draining
from gpuhour.burst.controller.probing import Probes
from gpuhour.burst.controller.store import Store
from gpuhour.burst.gateway.running import own_key
from gpuhour.burst.joining import credentials
from gpuhour.burst.joining.joiner import ClusterJoiner
from gpuhour.burst.joining.peers import Peers, Report
from gpuhour.burst.joining.settings import Network
from gpuhour.burst.resources import POLICIES
from gpuhour.burst.simulated import scenery
from gpuhour.kube.client import Forbidden
from gpuhour.kube.leader import Elector
from gpuhour.kube.resource import CONFIG_MAPS, NODES, PODS, SECRETS
from gpuhour.kube.write import Writer
from gpuhour.model.burst.policies import Policy
from tests.burst.installing import support
from tests.burst.installing.support import NAMESPACE, NETWORK, pod, policy


def test_a_machine_is_recorded_joined_drained_and_removed_with_the_charts_rights(installed, account):
    api, gateway, node = Writer(account("controller")), Writer(account("gateway")), "burst-aws-1"
    elector = Elector(api, NAMESPACE, "gpuhour-burst", "a", time.time)
    elector.renew()
    assert elector.leads
    elector.resign()
    key = credentials.public_key(own_key(gateway, NAMESPACE))
    for _ in ("created", "replaced"):
        Peers(gateway, NAMESPACE).publish(Report(public_key=key, at=datetime.now(UTC), dropped=(node,)))

    store = Store(api, time.time, lambda: str(time.time_ns()))
    held = store.hold(Policy.read(installed.create(policy("p"))))
    store.release(store.set(held, node_names=(node,)))
    store.delete(store.mark(store.create(support.plan("p-1")), "Closed", True, "Bought", phase="Done"))
    machine = store.create(support.machine(node))
    store.event(machine, "Buying", "Asking.")
    assert installed.get("/api/v1/namespaces/default/events?fieldSelector=source=gpuhour-burst")["items"]

    joiner = ClusterJoiner(api, NAMESPACE, Network(**NETWORK))
    token = f"/api/v1/namespaces/kube-system/secrets/{credentials.token_name(node)}"
    assert "gpu.kubeon.io/policy=p" in joiner.prepare(machine, scenery.locations()[0], 60)
    assert joiner.known() == set(Peers(gateway, NAMESPACE).read()) == {node} and installed.get(token)
    joiner.revoke(node)
    assert installed.http.get(token).status_code == 404
    for group in credentials.TOKEN_GROUPS.values():
        api.create(SECRETS, credentials.token_secret(node, credentials.new_token(node), group, "2030-01-01"))
        joiner.revoke(node)

    installed.add_node(node, {})
    installed.create(pod("guest", "default", nodeName=node))
    tools = SimpleNamespace(
        api=api, clock=time.time, fresh=lambda _: True, namespace=NAMESPACE, placeholder=Placeholder()
    )
    guest = SimpleNamespace(name="guest", namespace="default", requests={"nvidia.com/gpu": 1})
    Probes(tools, SimpleNamespace(state=SimpleNamespace(pods=[])))._create(machine, "placeholder", guest)
    assert api.get(PODS, "placeholder", NAMESPACE)
    api.delete(PODS, "placeholder", NAMESPACE)
    draining.drain(tools, node, "mark", 0)
    assert api.get(NODES, node)["spec"]["unschedulable"]
    assert api.get(PODS, "guest", "default")["metadata"]["deletionTimestamp"]
    installed.delete("/api/v1/namespaces/default/pods/guest")
    api.delete(NODES, node)
    assert [joiner.remove(node) for _ in range(2)] == [False, True]
    store.delete(machine)


def test_they_may_do_nothing_else_to_nodes_secrets_pods_or_policies(installed, account):
    api, gateway = Writer(account("controller")), Writer(account("gateway"))
    installed.add_node("at-home", {})
    installed.add_node("burst-away", {})
    installed.create(policy("p"))
    installed.create(credentials.secret("cloud-keys", NAMESPACE, "Opaque", {}))
    theirs = credentials.token_secret("a", credentials.new_token("a"), "system:bootstrappers:a", "2030-01-01")
    installed.create(theirs)
    placeholder = pod("p", NAMESPACE, hostNetwork=True, automountServiceAccountToken=False)
    placeholder["metadata"]["labels"] = {"gpu.kubeon.io/placeholder-for": "burst-a"}
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": NAMESPACE}}
    for cause, call, *arguments in [
        ("only burst nodes", api.delete, NODES, "at-home"),
        ("only burst nodes", api.patch, NODES, "at-home", {"spec": {"unschedulable": True}}),
        ("labels or taints", api.patch, NODES, "burst-away", {"metadata": {"labels": {"a": "b"}}}),
        ("may not edit", api.patch, POLICIES, "p", {"spec": {"mode": "Automatic"}}),
        ("cannot get", api.get, SECRETS, theirs["metadata"]["name"], "kube-system"),
        ("cannot list", api.list, SECRETS, "default"),
        ("bootstrap tokens", api.delete, SECRETS, theirs["metadata"]["name"], "kube-system"),
        ("bootstrap tokens", api.create, SECRETS, credentials.secret("a", "kube-system", "Opaque", {})),
        ("joining machines", api.delete, SECRETS, "cloud-keys", NAMESPACE),
        ("tunnel's peers", api.create, CONFIG_MAPS, settings),
        ("only placeholder", api.create, PODS, pod("p", NAMESPACE)),
        ("no access to its node", api.create, PODS, placeholder),
        ("cannot delete", api.delete, PODS, "any", "default"),
        ("cannot get", gateway.get, SECRETS, "cloud-keys", NAMESPACE),
        ("own key and report", gateway.create, CONFIG_MAPS, settings),
    ]:
        with pytest.raises(Forbidden, match=cause):
            call(*arguments)
    installed.delete(f"/api/v1/namespaces/kube-system/secrets/{theirs['metadata']['name']}")
    installed.delete("/api/v1/nodes")

"""The in-memory API and the real client do the same, the latter on a real API server."""

import time
from contextlib import closing

import pytest

from gpuhour.burst.simulated.api import MemoryApi
from gpuhour.kube.client import Forbidden, KubeClient
from gpuhour.kube.config import Target, load_target
from gpuhour.kube.leader import LEASES, Elector
from gpuhour.kube.resource import BUDGETS, CONFIG_MAPS, NODES, PODS, Resource
from gpuhour.kube.watch import NotServed
from gpuhour.kube.write import Conflict, EvictionRefused, Writer
from gpuhour.model.burst.meta import API_VERSION, GROUP
from gpuhour.model.errors import AccessRefused, BadInput, Unavailable
from tests.lab import manifests, network

THINGS = Resource("Thing", "things", GROUP)
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"things.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Cluster",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


@pytest.fixture(scope="module")
def writer(control_plane):
    control_plane.reset()
    control_plane.create(DEFINITION)
    control_plane.create(thing("first"))
    with closing(KubeClient(load_target(str(control_plane.kubeconfig), None))) as client:
        yield Writer(client)
    control_plane.reset()


@pytest.fixture(scope="module", params=["memory", "real"])
def api(request):
    return MemoryApi(time.time) if request.param == "memory" else request.getfixturevalue("writer")


def thing(name, **meta):
    return {
        "apiVersion": API_VERSION,
        "kind": "Thing",
        "metadata": {"name": name, **meta},
        "spec": {"size": 1},
    }


def names(items):
    return [item["metadata"]["name"] for item in items]


def test_a_name_is_created_once(api):
    made = api.create(THINGS, thing("once") | {"status": {"phase": "Forged"}})
    assert "status" not in made
    assert (made["kind"], made["metadata"]["generation"]) == ("Thing", 1)
    assert api.get(THINGS, "once") == made
    with pytest.raises(Conflict):
        api.create(THINGS, thing("once"))
    assert api.get(THINGS, "never") is None


def test_a_write_holds_only_over_the_version_that_was_read(api):
    first = api.create(THINGS, thing("raced"))
    assert api.replace(THINGS, first)["metadata"]["resourceVersion"] == first["metadata"]["resourceVersion"]
    api.replace(THINGS, first | {"status": {"phase": "One"}}, status=True)
    stale = {"metadata": {"resourceVersion": first["metadata"]["resourceVersion"], "labels": {"a": "b"}}}
    for late in (
        lambda: api.replace(THINGS, first | {"status": {"phase": "Two"}}, status=True),
        lambda: api.replace(THINGS, first | {"spec": {"size": 2}}),
        lambda: api.patch(THINGS, "raced", stale),
        lambda: api.patch(THINGS, "never", {"spec": {"size": 2}}),
    ):
        with pytest.raises(Conflict):
            late()
    with pytest.raises(ValueError, match="whatever its version"):
        api.replace(THINGS, thing("raced"))
    assert api.get(THINGS, "raced")["status"] == {"phase": "One"}


def test_spec_and_status_are_written_apart_and_only_the_spec_makes_a_generation(api):
    both = {"spec": {"size": 2}, "status": {"phase": "One"}}
    item = api.replace(THINGS, api.create(THINGS, thing("parts")) | both, status=True)
    assert (item["spec"], item["status"], item["metadata"]["generation"]) == (
        {"size": 1},
        {"phase": "One"},
        1,
    )
    item = api.replace(THINGS, item | both | {"status": {"phase": "Two"}})
    assert (item["spec"], item["status"], item["metadata"]["generation"]) == (
        {"size": 2},
        {"phase": "One"},
        2,
    )
    item = api.patch(THINGS, "parts", {"spec": {"size": None, "colour": "red"}})
    assert (item["spec"], item["metadata"]["generation"]) == ({"colour": "red"}, 3)


def test_a_finalizer_holds_a_deletion(api):
    api.create(THINGS, thing("held", finalizers=["example.com/hold"]))
    api.delete(THINGS, "held")
    meta = api.get(THINGS, "held")["metadata"]
    assert meta["deletionTimestamp"]
    assert meta["generation"] == 2
    with pytest.raises(BadInput):
        api.patch(THINGS, "held", {"metadata": {"finalizers": ["example.com/hold", "example.com/more"]}})
    assert api.patch(THINGS, "held", {"metadata": {"finalizers": []}})["spec"] == {"size": 1}
    assert api.get(THINGS, "held") is None


def test_a_namesake_is_another_object(api):
    old = api.create(THINGS, thing("twin"))
    api.delete(THINGS, "twin", uid=old["metadata"]["uid"])
    api.delete(THINGS, "twin")
    with pytest.raises(Conflict):
        api.replace(THINGS, old | {"status": {"phase": "Late"}}, status=True)
    new = api.create(THINGS, thing("twin"))
    api.delete(THINGS, "twin", uid=old["metadata"]["uid"])
    with pytest.raises(Conflict):
        api.replace(THINGS, old | {"status": {"phase": "Late"}}, status=True)
    assert api.get(THINGS, "twin") == new


def test_lists_select_and_run_over_pages(api, monkeypatch):
    monkeypatch.setattr("gpuhour.kube.write._PAGE", 2)
    for name, labels in {"c": {}, "a": {"kept": "yes"}, "b": {"kept": "no"}}.items():
        api.create(THINGS, thing(f"listed-{name}", labels={"test": "list", **labels}))
    assert names(api.list(THINGS, labels="test=list")) == ["listed-a", "listed-b", "listed-c"]
    assert names(api.list(THINGS, labels="kept")) == ["listed-a", "listed-b"]
    assert names(api.list(THINGS, labels="test=list,!kept")) == ["listed-c"]
    assert {item["kind"] for item in api.list(THINGS)} == {"Thing"}


def test_a_node_is_cordoned_and_opened_by_patch(api):
    api.create(NODES, manifests.node("contract", {}, {}, {}, ""))
    closed = api.patch(
        NODES, "contract", {"metadata": {"annotations": {"a": "b"}}, "spec": {"unschedulable": True}}
    )
    assert closed["spec"]["unschedulable"]
    opened = api.patch(
        NODES, "contract", {"metadata": {"annotations": {"a": None}}, "spec": {"unschedulable": None}}
    )
    assert "unschedulable" not in opened["spec"]
    assert "a" not in opened["metadata"].get("annotations", {})


def refusal(api, pod):
    meta = pod["metadata"]
    try:
        api.evict("default", meta["name"], meta["uid"])
    except EvictionRefused as error:
        return str(error)
    return ""


def test_eviction_keeps_to_budgets(api, request):
    def budget(name, least):
        spec = {"minAvailable": least, "selector": {"matchLabels": {"app": "web"}}}
        meta = {"namespace": "default", "name": name}
        api.create(
            BUDGETS,
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": meta, "spec": spec},
        )
        if isinstance(api, Writer):
            healthy = lambda: api.get(BUDGETS, name, "default")["status"].get("currentHealthy")  # noqa: E731
            request.getfixturevalue("control_plane").wait_for(healthy, "the budget's status")

    pods = []
    for name in ("web-1", "web-2"):
        spec = {"nodeName": f"under-{name}", "containers": [{"name": "main", "image": "none"}]}
        pod = manifests.resource("Pod", namespace="default", name=name, labels={"app": "web"}) | {
            "spec": spec
        }
        pod = api.create(PODS, pod)
        pods.append(api.replace(PODS, pod | {"status": manifests.running(pod)}, status=True))
    assert names(api.list(PODS, fields="spec.nodeName=under-web-2")) == ["web-2"]
    assert api.list(PODS, "kube-system") == []
    api.evict("default", "web-1", "00000000-0000-0000-0000-000000000000")
    api.evict("default", "never", "00000000-0000-0000-0000-000000000000")
    assert "deletionTimestamp" not in api.get(PODS, "web-1", "default")["metadata"]

    budget("both", 2)
    expected = "The disruption budget both needs 2 healthy pods and has 2 currently"
    if isinstance(api, Writer):
        request.getfixturevalue("control_plane").wait_for(
            lambda: refusal(api, pods[0]) == expected, "the budget"
        )
    assert refusal(api, pods[0]) == expected
    budget("one", 1)
    assert "more than one PodDisruptionBudget" in refusal(api, pods[0])
    api.delete(BUDGETS, "both", "default")
    assert refusal(api, pods[0]) == ""
    assert api.get(PODS, "web-1", "default")["metadata"]["deletionTimestamp"]
    assert "budget one" in refusal(api, pods[1])
    assert refusal(api, pods[0]) == ""


def test_one_replica_leads_until_it_resigns_or_falls_silent(api):
    now, name = [1000.0], f"contract-{time.time_ns()}"
    # Their clocks are an hour apart.
    one = Elector(api, "default", name, "one", lambda: now[0])
    two = Elector(api, "default", name, "two", lambda: now[0] + 3600)
    for _ in range(3):
        assert (one.renew(), two.renew(), two.holder) == (True, False, "one")
        now[0] += 15
    now[0] += 10
    assert (one.leads, two.renew()) == (False, False)
    now[0] += 5
    assert (two.renew(), one.renew(), one.leads) == (True, False, False)
    one.resign()
    assert not one.renew()
    two.resign()
    assert (one.renew(), two.leads) == (True, False)
    assert api.get(LEASES, name, "default")["spec"]["leaseTransitions"] == 2


def test_the_real_client_names_what_went_wrong(writer, control_plane):
    def signed_in(server, token):
        cluster = {"server": server, "certificate-authority": str(control_plane.ca_file)}
        return closing(KubeClient(Target("lab", cluster, {"token": token})))

    with pytest.raises(NotServed, match="does not serve others"):
        writer.list(Resource("Other", "others", GROUP))
    with pytest.raises(BadInput, match="RFC 1123"):
        writer.create(THINGS, thing("Not_A_Name"))
    with pytest.raises(BadInput, match="nowhere"):
        writer.create(CONFIG_MAPS, manifests.resource("ConfigMap", namespace="nowhere", name="a"))
    for name in ("", "..", "a/b"):
        with pytest.raises(BadInput, match="not the name"):
            writer.delete(THINGS, name)
    (port,) = network.free_ports(1)
    for server, token, error, said in (
        (control_plane.url, control_plane.token("default", "default"), Forbidden, "may not delete things"),
        (control_plane.url, "wrong", AccessRefused, "401"),
        (f"https://{network.LOOPBACK}:{port}", "any", Unavailable, "does not answer"),
    ):
        with signed_in(server, token) as client, pytest.raises(error, match=said):
            Writer(client).delete(THINGS, "first")

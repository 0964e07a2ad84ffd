"""What the webhook makes of a pod."""

import json
import random
import ssl

import httpx2
import pytest

from gpuhour.model.errors import BadInput
from gpuhour.model.vgpu import CORES, GATE, MEMORY, Holder, Policy
from gpuhour.vgpu.control.admitting import OTHER_LABEL, admit, mark_other
from gpuhour.vgpu.control.requests import read_request
from gpuhour.vgpu.control.webhook import Reviewer, serving
from gpuhour.vgpu.node.holdings import Holding
from gpuhour.vgpu.node.rules import limits_of
from gpuhour.vgpu.selection import CUDA_VISIBLE, VISIBLE, from_card
from tests.lab import certificates, network
from tests.vgpu.control.installed import NAMESPACE, pod
from tests.vgpu.control.world import World, admitted, patched


def container(name, memory=0, cores=0, **fields):
    return pod(name, memory, cores)["spec"]["containers"][0] | {"name": name} | fields


def warnings(one, burst=None):
    return " ".join(admit(one, lambda: burst, lambda: False).warnings)


@pytest.mark.parametrize(
    ("cores", "label", "off", "on"),
    [
        (0, None, Policy.MEMORY_ONLY, Policy.MEMORY_ONLY),
        (0, "true", Policy.MEMORY_ONLY, Policy.MEMORY_ONLY),
        (5, None, Policy.ISOLATED, None),
        (5, "false", Policy.ISOLATED, None),
        (5, "true", Policy.ISOLATED, Policy.BURST),
    ],
)
def test_the_policy(cores, label, off, on):
    request = read_request(pod("p", 40, cores, labels={"xgpu.burst/enabled": label} if label else {}))
    assert (request.policy(False), request.policy(True)) == (off, on)


@pytest.mark.parametrize(
    ("one", "said"),
    [
        (pod("p", 0, 5), "without volcano.sh/gpu-mem.128Mi"),
        (pod("p", 1, 101), "comes to 101"),
        (pod("p", containers=[container("a", 1, 60), container("b", 1, 50)]), "comes to 110"),
        (pod("p", containers=[container("a", 1, 60), container("b", 1)]), "'b' asks for no volcano"),
        (pod("p", 0, initContainers=[container("warm", 1)]), "init container 'warm'"),
        (pod("p", initContainers=[container("side", 1, restartPolicy="Always")]), "init container 'side'"),
        (pod("p", limits={"nvidia.com/gpu": "1"}), "both a virtual GPU and 'nvidia.com/gpu'"),
        (pod("p", limits={"nvidia.com/mig-1g.5gb": "1"}), "both"),
        (pod("p", limits={"volcano.sh/vgpu-number": "1"}), "both"),
        (pod("p", limits={"amd.com/gpu": "1"}), "both"),
        (pod("p", nodeName="a"), "cannot set nodeName"),
        (pod("p", "5Gi"), "whole number of units of 128 MiB"),
        (pod("p", "500m"), "whole number"),
        (pod("p", -1), "whole number"),
        (pod("p", 1, "0.5"), "whole number of percent"),
    ],
)
def test_nonsense_is_refused_with_its_cure(one, said):
    with pytest.raises(BadInput, match=said):
        admitted(one)


def test_each_container_sees_its_pods_card_or_none():
    own, other = {"name": VISIBLE, "value": "all"}, {"name": "A", "value": "b"}
    containers = [container("a", 1, env=[other, own, own]), container("b"), container("c", env=[own])]
    one = pod("p", containers=containers, initContainers=[container("i")])
    spec = admitted(one)["spec"]
    first, second, third, init = (c["env"] for c in spec["containers"] + spec["initContainers"])
    assert first[0]["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.annotations['gpuhour.io/vgpu-card']"
    assert first[1:] == [other] and third == [own]
    assert second == init == [{"name": VISIBLE, "value": "void"}]
    assert "is replaced" in warnings(one)


def test_a_privileged_container_is_kept_to_its_card_by_cuda():
    own = {"name": CUDA_VISIBLE, "value": "1"}
    one = pod("p", containers=[container("a", 1, env=[own], securityContext={"privileged": True})])
    assert admitted(one)["spec"]["containers"][0]["env"] == [from_card(VISIBLE), from_card(CUDA_VISIBLE)]
    assert f"{CUDA_VISIBLE} of 'a' is replaced" in warnings(one)
    assert "may hide its card" in warnings(pod("p", containers=[container("a", 1, env=[own])]))
    assert warnings(pod("p", containers=[container("a", 1, env=[own | {"value": "0,1"}])])) == ""


def test_the_label_of_another_plugins_pods_is_not_inherited():
    one = pod("p", labels={OTHER_LABEL: "true", "app": "web"})
    assert admitted(one)["metadata"]["labels"] == {"app": "web"}


def test_the_node_starts_every_container_that_is_admitted_and_placed():
    started, pick = 0, random.Random(0).choice
    envs = [None, [{"name": VISIBLE, "value": "all"}], [from_card(CUDA_VISIBLE), {"name": CUDA_VISIBLE}]]

    def some(name, *amounts):
        return container(name, *pick(amounts), env=pick(envs), securityContext={"privileged": pick([0, 1])})

    for _ in range(60):
        world = World(burst=pick([False, True]))
        world.node("a")
        containers = [some("a", (1, 0), (1, 5), (1, 5), (0, 5)), some("b", (0, 0), (0, 0), (2, 0), (2, 5))]
        starters = [some("i", *[(0, 0)] * 5, (1, 0))]
        try:
            assert world.place(pod("p", burst=True, containers=containers, initContainers=starters))
        except BadInput:
            continue
        for one in (one for one in containers if one["resources"]["limits"]):
            ids = {name: set(range(int(count))) for name, count in one["resources"]["limits"].items()}
            limits = limits_of(world.pod("p"), Holding(Holder("default", "p", one["name"]), ids))
            assert (limits.card, limits.quota_bytes) == ("GPU-a-0", len(ids[MEMORY]) << 27)
            started += 1
    assert started > 30


def test_warnings_tell_what_the_switch_means_for_a_pod():
    assert "needs the label" in warnings(pod("p", 1, 5), burst=True)
    assert "capped at its request" in warnings(pod("p", 1, 5, burst=True), burst=False)
    assert "does nothing" in warnings(pod("p", 1, burst=True), burst=True)
    assert "privileged" in warnings(
        pod("p", containers=[container("a", 1, securityContext={"privileged": True})])
    )
    assert warnings(pod("p", 1, 5, burst=True), burst=True) == warnings(pod("p", 1, 5)) == ""


@pytest.mark.parametrize(("volcano", "scheduler"), [(True, "volcano"), (False, "default-scheduler")])
def test_a_pod_keeps_volcano_where_there_is_one(volcano, scheduler):
    assert admitted(pod("p", schedulerName="volcano"), volcano=volcano)["spec"]["schedulerName"] == scheduler


def test_a_limit_of_zero_asks_for_nothing():
    assert admitted(idle := pod("p", "0", "0")) == idle
    assert mark_other(shared := pod("p", limits={"nvidia.com/gpu": "0"})).patch == []
    assert admitted(shared)["spec"]["schedulingGates"] == [{"name": GATE}]
    whole = pod("p", 0, limits={"nvidia.com/gpu": "1"})
    marked = patched(whole, mark_other(whole).patch)
    assert marked["metadata"]["labels"] == {OTHER_LABEL: "true"} and mark_other(marked).patch == []


def test_reinvocation_changes_nothing_and_the_pods_own_wishes_stay():
    rule = "requiredDuringSchedulingIgnoredDuringExecution"
    for seed in range(100):
        pick = random.Random(seed).choice
        cores, envs = pick([0, 10]), [None, [], [{"name": VISIBLE, "value": "all"}], [{"name": "A"}]]
        extra = [
            container(f"c{n}", *pick([(0, 0), (3, cores)]), env=pick(envs)) for n in range(pick(range(3)))
        ]
        gates, terms = pick([[], [{"name": "queue"}]]), pick([[], [{"topologyKey": "zone"}]])
        affinity = {"podAntiAffinity": {rule: terms}, "nodeAffinity": {}} if terms else pick([None, {}])
        once = admitted(
            pod(
                "p",
                containers=[container("main", 1, cores, env=pick(envs)), *extra],
                schedulingGates=gates,
                affinity=affinity,
                schedulerName=pick(["volcano", "default-scheduler", "own"]),
            )
        )
        assert admit(once, lambda: None, lambda: False) == ([], []), seed
        assert once["spec"]["schedulingGates"] == [*gates, {"name": GATE}]
        assert once["spec"]["affinity"]["podAntiAffinity"][rule][:-1] == terms
        assert set(affinity or ()) <= set(once["spec"]["affinity"])


def test_a_malformed_review_is_answered_or_refused_and_never_crashes():
    reviewer, good = Reviewer(World().api, NAMESPACE, lambda: False), pod("p", 1, 5)
    paths = [
        "/spec",
        "/metadata",
        "/metadata/labels",
        "/spec/containers",
        "/spec/containers/0",
        "/spec/affinity",
    ]
    paths += [f"/spec/containers/0/{part}" for part in ("env", "resources", "resources/limits", "name")]
    values = [None, 7, "x", [], [None], {}, {MEMORY: [], CORES: 1e300}]
    objects = [patched(good, [{"path": path, "value": value}]) for path in paths for value in values]
    bodies = [json.dumps({"request": {"uid": "u", "object": one}}).encode() for one in [good, *objects]]
    answers = []
    for hook in reviewer.hooks:
        for body in [*bodies, b"", b"\xff", b"{}", b'{"request":{"uid":"u","object":' + b'{"a":' * 99_999]:
            try:
                answers.append(json.loads(reviewer.answer(hook, body))["response"]["allowed"])
            except BadInput:
                answers.append(None)
    assert set(answers) == {True, False, None}


def test_the_server_takes_a_renewed_certificate_and_refuses_what_is_no_review(tmp_path):
    def renew():
        files = certificates.issue(tmp_path)
        files.cert.replace(tmp_path / "tls.crt")
        files.key.replace(tmp_path / "tls.key")
        trusted = ssl.create_default_context(cafile=files.ca)
        return httpx2.Client(base_url=f"https://{network.LOOPBACK}:{port}", verify=trusted, trust_env=False)

    [port], reviewer = network.free_ports(1), Reviewer(World().api, NAMESPACE, lambda: False)
    with pytest.raises(BadInput, match=r"tls\.crt and tls\.key"), serving(port, tmp_path, reviewer):
        pass
    review = {"request": {"uid": "u", "object": pod("p")}}
    with renew() as old, serving(port, tmp_path, reviewer):
        assert old.post("/pods?timeout=10s", json=review).json()["response"]["allowed"]
        with renew() as new:
            assert new.post("/pods", json=review).json()["response"]["uid"] == "u"
            assert [new.post(path).status_code for path in ("/pods", "/other")] == [400, 404]

"""Elastic-share proposals: the quota and the guarantee, the nodes, the price and the patch."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from gpuhour.model import vgpu
from gpuhour.model.demand import read_demand
from gpuhour.model.facts import Container
from gpuhour.model.footprints import Server
from gpuhour.model.resources import CCE_MEMORY
from gpuhour.proposals.appraisal import appraise
from gpuhour.proposals.drafts import Draft
from gpuhour.proposals.rules import RULES, elastic_share
from gpuhour.proposals.verify.sightings import Seen
from tests.builders import Books, run
from tests.hub.support import serving
from tests.inventory.test_virtual_gpus import sharer, virtual_node
from tests.proposals import dry_run, tracked
from tests.proposals.sharers import GIB, T4, cluster_policy, deployment, host, observed, service, used, using
from tests.proposals.support import FORTNIGHT, dossier_of, drafted, measure, use
from tests.proposals.test_tracking_savings import APPLIED, END, verified

NAMES = "abcd"
DEV = {"environment": "dev"}


def fleet(labels=None, names=NAMES):
    """Each service alone on a node with one T4."""
    nodes = [host(f"n-{name}", 1, labels=T4) for name in names]
    return [*nodes, *(pod for name in names for pod in service(name, [f"n-{name}"], labels))]


def bursty(gib=1.5, mean=0.1, hour=0.1, **more):
    return replace(used(gib, 0.9, busiest_hour_activity=hour, peak_activity=1, **more), mean_activity=mean)


def judged(dossier, footprint=None, **footprints):
    alike = dict.fromkeys(NAMES, footprint or bursty())
    return drafted(elastic_share.propose, using(dossier, **alike | footprints))


def sizes(drafts):
    return {(one.change["memory_quota_mib"], one.change["guaranteed_percent"]) for one in drafts}


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return observed(Books(tmp_path_factory.mktemp("services")), *fleet())


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    return observed(Books(tmp_path_factory.mktemp("sandbox")), *fleet(DEV))


def test_bursty_services_share_one_card(services):
    drafts, reasons = judged(services)
    assert (len(drafts), sizes(drafts), reasons) == (4, {(2048, 15)}, {})
    assert sum(one.gpus_freed for one in drafts) == pytest.approx(3)
    assert {(one.risk, one.optional, len(one.change["nodes"])) for one in drafts} == {("high", True, 1)}
    assert "Install the Helm chart gpuhour-vgpu" in drafts[0].steps[0]
    assert "gpuhour vgpu burst on" in drafts[0].steps[1]
    assert "not a security boundary" in drafts[0].isolation.not_isolated[0]


def test_production_serving_is_guaranteed_its_busiest_hour_and_other_work_its_mean(services, sandbox):
    assert sizes(judged(services, bursty(hour=0.22))[0]) == {(2048, 30)}
    assert sizes(judged(sandbox, bursty(hour=0.22))[0]) == {(2048, 15)}
    assert "for a whole hour" in judged(services, a=bursty(hour=0.6))[1]["ml/Deployment/a"]


def test_a_rollout_has_room(services):
    """Four quarters fill a card, and a Deployment starts its new pod before it stops the old."""
    drafts, _ = judged(services, bursty(hour=0.19))
    assert (sizes(drafts), len(drafts[0].change["nodes"])) == ({(2048, 25)}, 2)


@pytest.mark.parametrize(
    ("footprint", "reason"),
    [
        (bursty(6), "over half of the 14.2 GiB"),
        (bursty(days=3), "sizing needs 7"),
        (bursty(memory_growing=True), "still growing"),
        (bursty(mean=0.6), None),
    ],
)
def test_who_is_left_out(services, footprint, reason):
    drafts, reasons = judged(services, a=footprint)
    assert [one.target[-1] for one in drafts] == list("bcd")
    assert reason in reasons["ml/Deployment/a"] if reason else not reasons


def test_work_in_the_same_hours_is_kept_apart(sandbox):
    def nightly(level, hour):
        return bursty(mean=level / 12, work_by_hour=level * (np.arange(48) // 2 % 12 == hour))

    assert sizes(judged(sandbox, **{name: nightly(0.9, at) for at, name in enumerate(NAMES)})[0]) == {
        (2048, 10)
    }
    assert sizes(judged(sandbox, nightly(0.45, 0))[0]) == {(2048, 50)}
    drafts, reasons = judged(sandbox, nightly(0.9, 0))
    assert (drafts, ["same hours" in text for text in reasons.values()]) == ([], [True] * 4)


def test_class_rules_and_labels(books):
    roomy = observed(books, *fleet(), host("free", 1, labels=T4))
    books.settings(classes={"online-inference": {"sharing": False}})
    drafts, reasons = judged(dossier_of(books))
    assert (drafts, "sharing: no" in reasons["ml/Deployment/a"]) == ([], True)
    for key, value, risks in (
        ("latency", "strict", set()),
        ("isolation", "required", set()),
        ("latency", "tolerant", {"medium"}),
    ):
        state = replace(roomy.case.state, namespaces={"ml": {f"gpuhour.io/{key}": value}})
        drafts, _ = judged(replace(roomy, case=replace(roomy.case, state=state)))
        assert {one.risk for one in drafts} == risks


def test_an_autoscaled_pool_is_declined(services):
    drafts, reasons = judged(
        replace(services, pools={"gpu": replace(services.pools["gpu"], sizing="bounded")})
    )
    assert (drafts, "is autoscaled" in reasons["ml/Deployment/a"]) == ([], True)


def test_no_card_is_promised_more_than_it_has(sandbox):
    dice, plans = random.Random(8), 0
    for _ in range(20):
        footprints = {name: bursty(dice.uniform(0.2, 5), dice.uniform(0.01, 0.34)) for name in NAMES}
        drafts, _ = judged(sandbox, **footprints)
        for one in drafts:
            footprint, cards = footprints[one.target[-1]], one.change["cards_divided"]
            assert one.change["memory_quota_mib"] >= 1.3 * footprint.memory_mib
            assert one.change["guaranteed_percent"] >= 130 * footprint.mean_activity
            assert sum(other.change["guaranteed_percent"] for other in drafts) <= 100 * cards
            assert sum(other.change["memory_quota_mib"] for other in drafts) <= 0.95 * 15360 * cards
        plans += bool(drafts)
    assert plans > 10


@pytest.mark.parametrize(("policy", "changed"), [(6, 0), (1, 1)])
def test_room_on_a_virtual_gpu_node_is_used_first(books, policy, changed):
    ready = virtual_node(14848, labels=T4 | {"gpuhour.io/pool": "gpu"})
    drafts, _ = judged(observed(books, *fleet(), ready, sharer("there", 8, 10, policy=policy)))
    assert {(one.optional, len(one.change["nodes"])) for one in drafts} == {(False, changed)}
    steps = " ".join(drafts[0].steps)
    assert ("Install" in steps, "give them the label: ml/there" in steps) == (False, policy == 1)


@pytest.mark.parametrize("bursting", ["", "abcd", "abcdefgh"])
def test_without_the_install_other_kinds_are_priced_as_before(books, bursting):
    names = "abcdefgh"
    books.rates({"pool": "gpu", "price_per_gpu_hour": 1})
    objects = fleet(None, bursting) + fleet(DEV, names[len(bursting) :])
    footprints = {name: bursty() if name in bursting else used(1.5, 0.1) for name in names}
    dossier = using(observed(books, *objects), **footprints)
    drafts = [one for rule in RULES for one in rule(dossier) if isinstance(one, Draft)]
    both = appraise(dossier, drafts)
    without = appraise(dossier, [one for one in drafts if one.kind != "elastic-share"])
    others = [replace(one, overlaps=[]) for one in both.proposals if one.kind != "elastic-share"]
    assert others == [replace(one, overlaps=[]) for one in without.proposals]
    elastic = [one for one in both.proposals if one.kind == "elastic-share"]
    assert (len(elastic), "".join(one.target[-1] for one in elastic if one.counted)) == (8, bursting)
    assert all(one.monthly_saving > 0 and (one.counted or one.overlaps) for one in elastic)
    freed = {"": 0, "abcd": 3, "abcdefgh": 6}[bursting]
    assert both.monthly_saving - without.monthly_saving == pytest.approx(freed * 730)


def test_the_patch_passes_a_dry_run_and_is_recognised_once_applied(books, cluster):
    owner = deployment("a", container={"image": "vllm/vllm-openai:v0.11.0", "args": ["--model", "m"]})
    objects = [*fleet()[:4], owner, cluster_policy()]
    pods = service("a", ["n-a"], spec={"containers": owner["spec"]["template"]["spec"]["containers"]})
    server = Server(name="vLLM", weights_mib=GIB, kv_cache_peak_mib=0.5 * GIB)
    before = observed(books, *objects, *pods, *fleet()[5:])
    draft = judged(before, a=bursty(13.5, server=server))[0][0]
    node, patched = dry_run.accepted(cluster, draft.edit.do, *objects)
    assert node["metadata"]["labels"]["gpuhour.io/vgpu"] == "true"
    assert node["metadata"]["labels"]["nvidia.com/gpu.deploy.device-plugin"] == "false"
    template = patched["spec"]["template"]
    (main,) = template["spec"]["containers"]
    assert template["metadata"]["labels"] == {"app": "a", vgpu.BURST_LABEL: "true"}
    assert main["resources"]["limits"] == {vgpu.MEMORY: "20", vgpu.CORES: "15"}
    assert main["args"][-1] == "--gpu-memory-utilization=0.9"
    dry_run.apply(cluster, draft.edit.do)
    restored = dry_run.accepted(cluster, draft.edit.undo)[0]["spec"]["template"]
    assert restored["metadata"]["labels"] == {"app": "a"}
    assert restored["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}

    moved = service("a", ["n1"], template["metadata"]["labels"], spec={"containers": [main]})
    after = observed(
        Books(books.folder / "after"), virtual_node(14848, labels=node["metadata"]["labels"]), *moved
    )
    for dossier, shown in ((before, False), (after, True)):
        seen = Seen(dossier.case.state, dossier.case.history)
        assert [seen.sightings(sign)[-1].holds for sign in draft.signs] == [shown] * 3


def test_from_readings_to_the_terminal_json_files_and_hub(books):
    books.dump(*fleet(), until=FORTNIGHT)
    books.rates({"pool": "gpu", "price_per_gpu_hour": 1})

    def spikes(hours):
        return np.where(np.rint(hours * 12) % 12 == 0, 0.9, 0.01)

    measure(books, *(use(f"{name}-5d8f7c9b4-0", spikes, 1500, host=f"n-{name}") for name in NAMES))
    asked = "propose", "--data", books.data, "--kind", "elastic-share"
    result = json.loads(run(*asked, "--format", "json").stdout)
    assert (result["total_monthly_saving"], len(result["proposals"])) == (3 * 730, 4)
    first = result["proposals"][0]
    assert (first["backtest"]["memory_overruns"], first["backtest"]["delayed_pods"]) == (0, 0)
    assert "In their busiest hour, the sharers kept 0.3 cards busy." in first["why"]
    text = " ".join(run(*asked, "--out", books.folder / "out").stdout.split())
    assert "needs virtual GPUs, which are experimental" in text
    written = "".join(path.read_text() for path in (books.folder / "out").rglob("*") if path.is_file())
    assert vgpu.BURST_LABEL in written
    with serving(books.data) as site, site.client("admin") as client:
        assert first["title"] in client.get("/proposals").text.replace("&#37;", "%")
        assert "not a security boundary" in client.get(f"/proposals/{first['id']}").text


def test_the_saving_is_verified_from_the_nodes_that_went():
    """Four pods leave two nodes of two cards, at $1 a card-hour, for one card."""
    shared = tracked.host("n0", APPLIED, END)
    layout = replace(shared.layout, units=(), per_card=((CCE_MEMORY, 100),), vgpu=True)
    hosts = [*tracked.nodes(APPLIED, APPLIED), replace(shared, layout=layout)]
    pods = [tracked.pod("web", 0, APPLIED, node=f"n{at // 2}") for at in range(4)]
    pods += [tracked.pod("web", APPLIED, END, 16, resource=vgpu.MEMORY) for _ in range(4)]
    for at, pod in enumerate(pods):
        pod.uid, pod.requests = str(at), pod.requests | ({vgpu.CORES: 15} if at > 3 else {})
        pod.demand = read_demand("ml", None, None, [Container("app", pod.requests)])
    promise = tracked.proposal("elastic-share-aa", workloads=["ml/Deployment/web"], gpus_freed=2)
    found = verified(promise, hosts, pods)
    assert (found.realised_monthly_saving, found.regressions) == (pytest.approx(1460, abs=3), [])

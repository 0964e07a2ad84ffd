"""Which class a workload is, what may be declared of a class, and breaches of that."""

import re

import pytest

from gpuhour.model.classes import ClassPolicy
from gpuhour.model.errors import BadInput
from tests.builders import namespace, node, pod
from tests.explain.held_builders import JOB, POOL, SERVICE, TRAINING, created, ended, stage
from tests.lab.programs import REPO
from tests.manual import example

LABEL = "gpuhour.io/class"


def test_every_class_has_its_reason_and_is_the_same_in_the_report(books):
    expected = {
        "ml/Deployment/api": ("online-inference", "Deployment"),
        "ml/Notebook/lab": ("interactive", "notebook"),
        "ml/Job/fit": ("single-gpu-batch", "one GPU"),
        "ml/Pod/wide": ("distributed-training", "more than one"),
        "ml/PyTorchJob/llm": ("distributed-training", "PyTorchJob"),
        "ml/Pod/member": ("distributed-training", "group"),
        "ml/Pod/filler": ("opportunistic", "priority"),
        "ml/Pod/firm": ("single-gpu-batch", "one GPU"),
        "ml/DaemonSet/burn-in": ("maintenance", "DaemonSet"),
        "gpu-operator/Pod/validator": ("maintenance", "system namespace"),
        "ml/Pod/labelled": ("online-inference", "label"),
        "labs/Pod/inherits": ("interactive", "namespace"),
        "labs/Pod/ruled": ("opportunistic", "labs/rul*"),
        "ml/Pod/mistyped": ("single-gpu-batch", "names no class"),
    }
    books.settings(
        workload_classes={"labs/rul*": "opportunistic"}, classes={"opportunistic": {"preemptible": True}}
    )
    objects = [
        pod("api-1", owner=SERVICE),
        pod("api-2", owner=SERVICE, end=1),
        pod("lab-0", owner=("StatefulSet", "lab"), labels={"notebook-name": "lab"}),
        pod("fit-1", owner=JOB),
        pod("wide", 2),
        pod("llm-0", owner=TRAINING),
        pod("member", labels={"scheduling.x-k8s.io/pod-group": "g"}),
        pod("filler", spec={"priority": -10}),
        pod("firm", spec={"priorityClassName": "non-preemptible"}),
        pod("burn", owner=("DaemonSet", "burn-in")),
        pod("validator", namespace="gpu-operator"),
        pod("labelled", labels={LABEL: "online-inference"}),
        pod("inherits", namespace="labs"),
        pod("ruled", namespace="labs", labels={LABEL: "interactive"}),
        pod("mistyped", labels={LABEL: "serving"}),
        pod("no-gpu", 0, requests={"example.com/nic": 1}),
        namespace("labs", {LABEL: "interactive"}),
    ]
    found = stage(books, *objects, nodes=[node(gpus=32, labels=POOL)]).workloads
    assert sorted(one.workload for one in found) == sorted(expected)
    for one in found:
        assert (one.work_class, one.restartable) == (
            expected[one.workload][0],
            one.work_class == "opportunistic",
        )
        assert expected[one.workload][1] in one.reason
    reported = {key for key in books.rows("workload,class") if not key.startswith("__")}
    assert reported == {f"{workload}|{name}" for workload, (name, _) in expected.items()}


SPOT_T4 = {"gpuhour.io/pool": "cheap", "karpenter.sh/capacity-type": "spot", "nvidia.com/gpu.replicas": 4,
           "nvidia.com/gpu.product": "Tesla-T4-SHARED", "nvidia.com/gpu.count": 1}  # fmt: skip
NODES = [node(labels=POOL), node("n2", 4, labels=SPOT_T4)]
STRICT = {
    "pools": "train",
    "gpu_models": ["A100"],
    "sharing": "no",
    "max_wait": "30m",
    "max_duration": "4h",
    "preemptible": False,
    "priority": 100,
    "headroom": 5,
}


def breaches(explanation):
    found = {(one.workload.rpartition("/")[2], one.rule): one.message for one in explanation.breaches}
    assert len(found) == len(explanation.breaches)
    return found


def test_work_that_keeps_to_its_declarations_breaches_none(books):
    books.settings(classes={"single-gpu-batch": STRICT, "interactive": {"headroom": {"elsewhere": 2}}})
    pods = created(pod(start=2, spec={"priority": 100}), 1.5), pod("api", node="n2", owner=SERVICE)
    assert stage(books, *pods, nodes=NODES).breaches == []


def test_each_declaration_is_checked_once_for_a_workload(books):
    books.settings(classes={"single-gpu-batch": STRICT})
    proper = {"spec": {"priority": 100}}
    pods = [
        *(pod(f"fit-{n}", node="n2", start=4, owner=JOB, **proper) for n in range(2)),
        created(pod("waited", start=3, **proper), 1),
        pod("waits", node=None, start=5, requests={"cpu": 999}, **proper),
        pod("long", start=1, **proper),
        pod("lowly", start=5),
        ended("preempted", 1, 1, 2, **proper),
        pod("api", 2, owner=SERVICE),
    ]
    found = breaches(stage(books, *pods, nodes=NODES))
    told = {
        ("fit", "pools"): "pool cheap",
        ("fit", "gpu_models"): "Tesla-T4",
        ("fit", "sharing"): "one of 2 such pods",
        ("fit", "preemptible"): "spot node n2",
        ("waited", "max_wait"): "waited 2 hours",
        ("waits", "max_wait"): "has waited 1 hour",
        ("long", "max_duration"): "5 hours",
        ("lowly", "priority"): "priority 0",
        ("preempted", "preemptible"): "was preempted",
        ("", "headroom"): "5 GPUs of headroom in train, and has 3 now",
    }
    assert found.keys() == told.keys()
    assert [key for key, text in told.items() if text not in found[key]] == []


@pytest.mark.parametrize(("declared", "rules"), [({}, ["preemptible"]), ({"checkpoints": "yes"}, [])])
def test_undeclared_means_not_restartable(books, declared, rules):
    books.settings(classes={"single-gpu-batch": {"priority": "batch", **declared}})
    found = stage(books, ended("p", 1, 1, 2, spec={"priorityClassName": "batch"}))
    assert ([one.rule for one in found.breaches], found.workloads[0].restartable) == (rules, not rules)


def settings_of(books, text):
    from gpuhour.services.context import open_context

    return open_context(str(books.data), str(books.file(text, ".yaml"))).settings


def test_declarations_may_be_typed_in_the_usual_ways(books):
    text = """
        classes:
          Online Inference: {pools: "a, b", GPU-models: A100, sharing: OFF, maxWait: 1.5 hours, priority: -5}
          interactive: {checkpoint_every: 1h 30m, preemptible: N, headroom: {a: 2 GPUs}, max_wait: }
          maintenance:
    """
    assert settings_of(books, text).classes == {
        "online-inference": ClassPolicy(("a", "b"), ("A100",), False, "5400s", priority=-5),
        "interactive": ClassPolicy(
            checkpoints=True, checkpoint_every="5400s", preemptible=False, headroom={"a": 2}
        ),
        "maintenance": ClassPolicy(),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("classes: [interactive]", "classes must be a mapping"),
        ("classes: {inference: {}}", "Did you mean online-inference?"),
        (
            "classes: {interactive: {max_wiat: 1h}}",
            "classes.interactive: 'max_wiat' is not a declaration. Did you",
        ),
        ("classes: {interactive: {max_wait: 30}}", "interactive.max_wait: '30' is not a duration"),
        ("classes: {interactive: {max_duration: 0h}}", "longer than zero"),
        ("classes: {interactive: {sharing: maybe}}", "sharing: 'maybe' is not yes or no"),
        ("classes: {interactive: {pools: {a: 1}}}", "pools must be a list"),
        ("classes: {interactive: {priority: '1,000'}}", "is not a priority"),
        ("classes: {interactive: {pools: a, headroom: -1}}", "'-1' is not a number of GPUs"),
        ("classes: {interactive: {headroom: {a: 10%}}}", "'10%' is not a number of GPUs"),
        ("classes: {interactive: {headroom: 2}}", "Add `pools: [POOL]`"),
        ("classes: {interactive: {pools: a, headroom: {b: 2}}}", "'b' is not among"),
        ("classes: {interactive: {checkpoints: no, checkpoint_every: 1h}}", "contradicts"),
        ("workload_classes: {trainer: interactive}", "NAMESPACE/NAME"),
        ("workload_classes: {ml/trainer: trainning}", "Did you mean distributed-training?"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_place_and_cure(books, text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        settings_of(books, text)


def test_the_manual_shows_every_declaration_in_an_example_that_works(books):
    page = (REPO / "docs" / "classes.md").read_text()
    assert len(settings_of(books, example("classes.md", "yaml")).classes) == 3
    assert [name for name in ClassPolicy.__dataclass_fields__ if f"`{name}`" not in page] == []

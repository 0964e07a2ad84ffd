"""`burst plan`, from files."""

import csv
import json
import re

import pytest
from typer.testing import CliRunner

from gpuhour.cli.burst import app
from gpuhour.model.errors import BadInput
from tests.builders import at, pod
from tests.burst.manifest import POLICY
from tests.burst.planning.builders import DC, GCP, H100, full_home, kind, location, waiting
from tests.lab.programs import REPO
from tests.manual import example

MANUAL = (REPO / "docs/burst-planning.md").read_text()
PODS = [*(waiting(f"chat-{n}") for n in range(3)), waiting("big", model=H100), pod("<b>", node=None)]


@pytest.fixture
def plan(books):
    def run(*more, pods=PODS, policy=POLICY):
        files = [
            {"kind": "List", "items": [*full_home(), *pods]},
            policy,
            example("burst-planning.md", "yaml"),
            [location(GCP).written(), location(DC, kind(1), servers=2).written()],
        ]
        arguments = ["plan", *map(books.file, files), "--at", at(1), *more]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run


def test_it_shows_the_plans_in_turn_with_every_location(plan):
    document = json.loads(plan("--format", "json").stdout)
    [found] = document["policies"]
    steps = [(one["location"], one["nodes"], [pod["name"] for pod in one["pods"]]) for one in found["steps"]]
    assert steps == [(DC, 2, ["chat-0", "chat-1"]), ("aws/eu-central-1", 1, ["chat-2"]), (None, 0, ["big"])]
    lines = found["steps"][1]["locations"]
    assert [(one["code"], one["price_per_gpu_hour"], one["price_source"]) for one in lines] == [
        ("", 3.55, "location"),
        ("too-dear", 5.668798, "list"),
        ("in-use", 1.1, "location"),
    ]
    assert (lines[0]["cost_per_hour"], lines[0]["transfer_basis"]) == (28.4, "assumed")
    assert [(one["name"], one["code"]) for one in found["passed_over"]] == [("<b>", "not-opted-in")]
    assert [one["code"] for one in document["warnings"]] == ["assumed-transfer"]


def test_the_other_formats_say_the_same(plan):
    table = " ".join(plan().stdout.split())
    assert "It would attach 1 p4de.24xlarge in aws/eu-central-1 for ml/chat-2: $28.40 an hour." in table
    assert table.count("would be idle") == table.count("an hour. 7 of the 8 GPUs would be idle.") == 1
    assert "$5.67 a GPU-hour with transfer is over maxGpuHour, $4.50." in table
    assert "ml/&lt;b&gt;" in plan("--format", "html").stdout
    rows = list(csv.DictReader(plan("--format", "csv").stdout.splitlines()))
    assert [float(row["cost_per_hour"]) for row in rows if row["verdict"] == "chosen"] == [2.2, 28.4]
    assert len(rows) == 9


def test_with_no_waiting_pod_it_prices_an_example(plan, books):
    rates = books.file("instance_type,price_per_node_hour\ng2-standard-24,1\n")
    result = plan(
        rates, "--gpu-model", "l4", "--gpus", 2, pods=[], policy=POLICY.replace("Approve", "Automatic")
    )
    text = " ".join(result.stdout.split())
    assert "1 g2-standard-24 in gcp/europe-west4 for an example pod that asks for 2 l4 GPUs: $2.20" in text
    assert "namespaceSelector" in result.stderr
    assert "example pod that asks for 1 GPU" in " ".join(plan(pods=[]).stdout.split())


def test_it_takes_the_controllers_rates_unless_a_rate_card_is_given(plan, books):
    def price(*more):
        options = "--gpu-model", "l4", "--gpus", 2, "--format", "json", "--burst-config", settings
        [found] = json.loads(plan(*more, *options, pods=[]).stdout)["policies"]
        return found["steps"][0]["locations"][0]["price_per_node_hour"]

    own, other = (books.file(f"instance_type,price_per_node_hour\ng2-standard-24,{n}\n") for n in (1, 0.5))
    network = {"api_server": "https://192.0.2.1", "gateway": "192.0.2.2:51820"}
    settings = books.file({"network": network, "rates": str(own)})
    assert (price(), price(other)) == (1, 0.5)


def test_it_warns_of_a_chosen_location_that_refuses_the_controller(plan, books):
    refusal = {"type": "Ready", "status": "False", "reason": "AccessRefused", "message": "Wrong key."}
    place = location("azure/westeurope", kind(1)).written()
    place["status"] = {"conditions": [refusal | {"lastTransitionTime": at(0)}]}
    result = plan(books.file(place), policy=POLICY.replace("onprem/dc1", "azure/westeurope"))
    assert "A launch in azure/westeurope may fail. Wrong key." in result.stderr


def test_with_no_cluster_it_says_how_to_do_without(books, tmp_path):
    arguments = ["plan", str(books.file(POLICY)), "--kubeconfig", str(tmp_path / "none")]
    with pytest.raises(BadInput, match="To plan from files alone"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("returnHome", "returnhome", "Did you mean returnHome?"),
        ("maxGpuHour: 4.50", "maxGpuHour: -1", "maxGpuHour must be a number"),
        ("maxGpuHour: 4.50", "maxGpuHour: $4.50", "maxGpuHour"),
        ("maxNodes: 4", "", "maxNodes"),
        ("onprem/dc1", "dc1", "is not a location"),
        ("kind: GpuPolicy", "kind: GPUPolicy", "kind: GpuPolicy"),
        ("kind: GpuPolicy", "", "needs a `kind`"),
        ("kind: GpuPolicy", "kind: GpuPolicy.", "has no kind 'GpuPolicy.'"),
        ("kind: GpuPolicy", "kind: BurstPlan", "There is no GpuPolicy"),
        ("tolerate: gpu.kubeon.io/burst", "namespaceSelector: {team: a}", "not a label selector"),
        ("true\n", "true\n---\n" + POLICY.replace("maxNodes: 4", "maxNodes: 5"), "given twice"),
    ],
)
def test_a_wrong_policy_is_refused(plan, old, new, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        plan(policy=POLICY.replace(old, new))


def test_every_code_is_documented():
    source = "".join(one.read_text() for one in (REPO / "src/gpuhour/burst/planning").glob("*.py"))
    codes = set(re.findall(r'(?:Why\(\s*|code=)"([a-z-]+)"', source))
    only_of_a_recheck = {"policy-changed", "unlisted", "not-needed"}
    assert {code for code in codes if f"`{code}`" not in MANUAL} == only_of_a_recheck

"""A bill with commitments and a restatement, joined to cluster history, for each cloud.

Hours count from 2026-03-02T00:00Z; in the bill builders that is hour 24, and day 1.
"""

import csv
import io
from decimal import Decimal

import pytest
from pytest import approx

import gpuhour
from tests.billed.helpers import bill, costs, member, reconciled
from tests.bills.builders import aws, azure, focus, google
from tests.builders import Books, node, pod, run
from tests.export import march

G5 = {"node.kubernetes.io/instance-type": "g5.12xlarge"}


def aws_history(books):
    machines = (
        node("planned", 4, labels=G5, provider_id="aws:///us-east-1a/i-0aaa"),
        node("spot", 4, labels=G5, provider_id="aws:///us-east-1b/i-0bbb", created=0.5),
    )
    search = pod("a", 4, node="planned", labels={"team": "search"})
    books.dump(*machines, search, pod("b", 1, node="spot", start=0.5, labels={"team": "vision"}), until=4)


def aws_bill(spot_price, hours):
    def covered(hour, part):
        return aws(
            "5.672",
            resource="i-0aaa",
            hour=hour,
            type="SavingsPlanCoveredUsage",
            line_item_usage_amount=part,
            savings_plan_savings_plan_effective_cost=4 * part,
            savings_plan_net_savings_plan_effective_cost=3.6 * part,
        )

    spot = "SpotUsage:g5.12xlarge"
    return [
        covered(24, 1),
        aws("-5.672", resource="", hour=24, type="SavingsPlanNegation"),
        covered(25, 0.5),
        aws("2.836", resource="i-0aaa", hour=25, line_item_usage_amount=0.5,
            line_item_net_unblended_cost="2.5"),
        aws("9", resource="i-0aaa", hour=25, usage="DataTransfer-Out-Bytes"),
        aws("0", resource="", hour=25, type="SavingsPlanRecurringFee", usage="ComputeSP:1yrNoUpfront",
            savings_plan_total_commitment_to_date="4", savings_plan_used_commitment="2"),
        aws("1", resource="i-0bbb", hour=23, usage=spot),
        *(aws(spot_price, resource="i-0bbb", hour=24 + hour, usage=spot) for hour in range(hours)),
        aws("55.04", resource="i-0ccc", hour=24, usage="BoxUsage:p5.48xlarge"),
        aws("0.1", resource="i-0ddd", hour=24, usage="BoxUsage:m5.large"),
    ]  # fmt: skip


def test_aws(books):
    aws_history(books)
    assert books.total().cost == Decimal("5.672") * Decimal("7.5")
    bill(books, aws_bill("2", 2))
    # The second hour is half covered, at net prices: 1.80 + 2.50. Later hours take that rate.
    assert costs(books, "node") == {"planned": Decimal("3.6") + 3 * Decimal("4.3"), "spot": 8}
    total = books.total()
    assert total.cost_by_source == {"bill": Decimal("11.9"), "latest_bill": Decimal("12.6")}
    assert total.estimated_cost == Decimal("12.6")

    bill(books, aws_bill("1.6", 4))
    assert costs(books, "team") == {
        "search": Decimal("16.5"),
        "vision": Decimal("1.6"),
        "__idle__": Decimal("4.8"),
    }
    (month,) = reconciled(books)["months"]
    assert {name: value for name, value in month.items() if name.endswith(("cost", "node_hours"))} == approx(
        {
            "billed_cost": 72.34,
            "matched_cost": 14.3,
            "outside_node_life_cost": 1,
            "unmatched_cost": 55.04,
            "unidentified_cost": 0,
            "unused_commitment_cost": 2,
            "billed_node_hours": 5.5,
            "estimated_node_hours": 2,
        }
    )
    assert month["unmatched_machines"] == [
        {"resource": "i-0ccc", "instance_type": "p5.48xlarge", "cost": 55.04}
    ]


def test_the_bill_may_come_before_the_history(tmp_path):
    first, second = Books(tmp_path / "first"), Books(tmp_path / "second")
    bill(first, aws_bill("2", 2))
    assert [warning["code"] for warning in reconciled(first)["warnings"]] == ["bill-unmatched"]
    aws_history(first)
    aws_history(second)
    second.report()
    bill(second, aws_bill("2", 2))
    assert first.report("pod,node,hour") == second.report("pod,node,hour")
    assert reconciled(first) == reconciled(second)


def test_azure(books):
    def delivery(price):
        return [
            azure("48", day=1, PricingModel="Reservation"),
            azure(price, day=1, vm="aks-gpu-vmss_11", Quantity=6),
            azure(
                "12", day=1, resource="", vm="", ChargeType="UnusedReservation", PricingModel="Reservation"
            ),
        ]

    books.dump(member(0, created=0), member(11, created=18), pod(node="vmss11", start=18, end=21), until=24)
    bill(books, delivery("24"))
    bill(books, [*delivery("21"), azure("48", day=2, PricingModel="Reservation")])
    assert costs(books, "node") == {"vmss0": 48, "vmss11": 21}
    assert costs(books, "team")["ml"] == Decimal("10.5")
    assert [costs(books, "hour")[f"2026-03-02T{hour}:00:00Z"] for hour in (17, 18)] == [2, Decimal("5.5")]
    (month,) = reconciled(books)["months"]
    assert (month["billed_cost"], month["matched_cost"], month["unused_commitment_cost"]) == (129, 117, 12)


def test_google(books):
    credit = {"COMMITTED_USAGE_DISCOUNT": -3}
    usage = [
        google(3, hour=24, credits=credit),
        google(
            0.4,
            hour=24,
            sku="A2 Instance Core running in Americas",
            amount=12 * 3600,
            credits={"DISCOUNT": -0.1},
        ),
        google(0.3, hour=24, sku="A2 Instance Ram running in Americas"),
        google(
            1.8, hour=24, name=None, sku="Commitment v1: Nvidia Tesla A100 GPU running in Americas for 1 Year"
        ),
        google(3, hour=25),
        google(9, hour=24, name="web-1", sku="N2 Instance Core running in Americas"),
    ]
    books.dump(node(gpus=1, provider_id="gce://fleet/us-central1-a/gke-gpu-1"), pod(end=1), until=2)
    bill(books, usage)
    assert costs(books, "team") == {"ml": Decimal("2.4"), "__idle__": 3}

    april = {"invoice": {"month": "202604"}, "export_time": "2026-04-03T00:00:00Z"}
    bill(books, [google(-3, hour=25, amount=-3600, **april), google(2.5, hour=25, **april)])
    assert costs(books, "team") == {"ml": Decimal("2.4"), "__idle__": Decimal("2.5")}
    months = {
        month["month"]: (month["billed_cost"], month["matched_cost"]) for month in reconciled(books)["months"]
    }
    assert months == {"2026-03": (5.4, 5.4), "2026-04": (-0.5, -0.5)}


def test_focus_prices_at_effective_cost(books):
    books.dump(node(gpus=4, provider_id="aws:///us-east-1a/i-0abc"), pod())
    bill(books, [focus("0", hour=24, EffectiveCost="3", CommitmentDiscountStatus="Used")])
    assert costs(books, "team") == {"ml": Decimal("0.75"), "__idle__": Decimal("2.25")}


@pytest.mark.parametrize("format", ["table", "csv", "markdown", "html"])
def test_a_reconciliation_in_every_format(books, format):
    aws_history(books)
    bill(books, aws_bill("1.6", 4))
    text = run("report", "--reconcile", "--data", books.data, "--format", format).stdout
    assert all(amount in text for amount in ("72.34", "14.3", "55.04"))
    assert format != "table" or max(map(len, text.splitlines())) <= 100


def test_a_late_bill_restates_a_frozen_month_as_an_adjustment(books):
    machine = node(gpus=4, provider_id="aws:///us-east-1a/i-0abc", created=march.START)
    books.dump(machine, march.job("search", 100, 2), since=march.START, until=march.END)
    bill(books, [aws("4", hour=hour) for hour in range(372)])
    with pytest.raises(gpuhour.GpuhourError, match="--override"):
        march.export(books, freeze=True)
    assert march.cents(march.export(books, freeze=True, override=True)) == {
        "search": 200_00,
        "__idle__": 2776_00,
    }

    bill(books, [aws("3", hour=hour) for hour in range(744)])
    adjusted = march.export(books, freeze=True)
    assert {line.team: line.amounts.total for line in adjusted.revisions[1].lines} == {
        "search": -50_00,
        "__idle__": -694_00,
    }
    rows = csv.DictReader(io.StringIO(run("export", "--data", books.data, "--month", "2026-03").stdout))
    assert {row["revision"]: float(row["billed_share"]) for row in rows} == {"0": 0.5, "1": 1}

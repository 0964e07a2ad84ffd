"""How lines find their nodes and hours, and what stands in where there are none."""

import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import gpuhour
from tests.billed.helpers import bill, costs, member, reconciled
from tests.bills.builders import aws, azure, google
from tests.builders import Books, node, pod, refusal, run

EC2 = "aws:///us-east-1a/i-0abc"


def test_the_bill_beats_the_rate_card_which_prices_only_the_time_before_it(books):
    books.dump(node(provider_id=EC2), until=3)
    books.rates({"node": "n1", "price_per_node_hour": 9})
    bill(books, [aws("4", hour=25)])
    assert [row.cost_by_source for row in books.rows("hour").values()] == [
        {"rate_card": 9},
        {"bill": 4},
        {"latest_bill": 4},
    ]
    assert books.total(start=1.25, end=1.5).cost == 1
    assert books.report().current.total.cost_by_source == {"latest_bill": 4}
    assert (books.total().billed_gpu_hours, books.total().estimated_gpu_hours) == (8, 8)


def test_the_latest_rate_lasts_into_later_months_but_not_to_a_new_machine_of_the_same_name(books):
    later = 70 * 24
    books.dump(node("kept", provider_id=EC2), node("replaced", provider_id="aws:///us-east-1a/i-0old"))
    new = node("replaced", provider_id="aws:///us-east-1a/i-0new", created=later)
    books.dump(node("kept", provider_id=EC2), new, since=later, until=later + 1)
    bill(books, [aws("4", hour=24), aws("5", resource="i-0old", hour=24)])
    assert costs(books, "node", start=later) == {"kept": 4, "replaced": None}


def test_boot_time_is_charged_but_does_not_inflate_the_latest_rate(books):
    books.dump(node(provider_id=EC2, created=0.75), until=2)
    bill(books, [aws("2", hour=24, line_item_usage_amount=0.5)])
    assert list(costs(books, "hour").values()) == [2, 4]


def test_an_hour_that_credits_made_free_is_billed_so_but_gives_no_rate(books):
    books.dump(node(gpus=1, provider_id="gce://fleet/us-central1-a/gke-gpu-1"), pod(), until=3)
    bill(books, [google(3, hour=24), google(3, hour=25, credits={"PROMOTION": -3.5})])
    assert list(costs(books, "hour").values()) == [3, Decimal("-0.5"), 3]


def test_a_scale_set_that_names_no_machine_is_spread_by_node_time(books):
    books.dump(member(0, created=0), member(1, created=16), until=24)
    bill(books, [azure("64", day=1, vm="", Quantity=32)])
    assert costs(books, "node") == {"vmss0": 48, "vmss1": 16}


def test_a_day_metered_only_in_part_is_not_spread_over_all_of_it(books):
    books.dump(member(0, created=0), until=48)
    bill(books, [azure("96", day=1), azure("24", day=2, Quantity=6)])
    assert books.rows("day")["2026-03-03"].cost_by_source == {"bill": 24, "latest_bill": 72}


def test_a_zero_line_on_a_capacity_reservation_is_never_the_price(books):
    books.dump(node(provider_id=EC2, labels={"node.kubernetes.io/instance-type": "p5.48xlarge"}))
    bill(books, [aws("0", hour=24, usage="BoxUsage:p5.48xlarge")])
    assert books.total().cost_by_source == {"list": Decimal("55.04")}
    assert any("reservation" in message for message in books.warnings().values())


def test_an_export_without_resource_ids_is_reconciled_and_warned_about(books):
    books.dump(node(provider_id=EC2))
    bill(books, [aws("4", resource="", hour=24)])
    result = reconciled(books)
    assert (result["months"][0]["unidentified_cost"], result["months"][0]["estimated_node_hours"]) == (4, 1)
    assert any("resource" in warning["message"].lower() for warning in result["warnings"])
    assert any("resource" in message.lower() for message in books.warnings().values())


def test_exchange_rates_come_from_the_user(books):
    books.dump(node("cloud", provider_id=EC2), node("own"))
    books.rates({"node": "own", "price_per_node_hour": 10})
    bill(books, [aws("4", hour=24, line_item_currency_code="EUR")])
    with pytest.raises(gpuhour.GpuhourError, match="exchange_rates"):
        books.report()
    books.settings(exchange_rates={"EUR/USD": {"2026-03": 1.25}})
    assert (books.report().currency, books.total().cost, books.total(currency="EUR").cost) == ("USD", 15, 12)
    assert "1.25" in books.warnings()["converted"]
    assert (reconciled(books)["months"][0]["currency"], reconciled(books)["months"][0]["billed_cost"]) == (
        "EUR",
        4,
    )
    books.settings(exchange_rates={"EUR/USD": {"2026-04": 1.25}})
    assert (books.total().cost, books.total().unpriced_gpu_hours) == (10, 8)
    books.settings(exchange_rates={"EUR": 1.25})
    with pytest.raises(gpuhour.GpuhourError, match="like `EUR/USD"):
        books.report()


def test_reconciling_needs_a_bill(books):
    books.dump(node())
    assert "no bill" in refusal(run("report", "--reconcile", "--data", books.data))


@pytest.mark.parametrize("name", ["lines.parquet", "spans.parquet", "unmatched.parquet"])
def test_a_damaged_price_cache_is_rebuilt(books, name):
    books.dump(node(provider_id=EC2))
    bill(books, [aws("4", hour=24)])
    books.report()
    for path in books.data.rglob(name):
        path.write_bytes(b"junk")
    if name == "lines.parquet":
        books.rates({"node": "other", "price_per_node_hour": 1})
    else:
        books.dump(pod())
    assert (books.total().cost, reconciled(books)["months"][0]["matched_cost"]) == (4, 4)


@settings(max_examples=15)
@given(
    st.lists(st.integers(0, 30 * 3600), min_size=1, max_size=3),
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 40), st.sampled_from([1, 24]), st.integers(1, 10**11)),
        min_size=1,
        max_size=8,
        unique_by=lambda line: line[:3],
    ),
)
def test_the_parts_sum_to_the_bill_and_the_ledger_holds_the_matched_part(created, lines):
    with tempfile.TemporaryDirectory() as folder:
        books = Books(Path(folder))
        machines = (
            node(f"n{n}", 7, provider_id=f"aws:///z/i-0{n}", created=at / 3600)
            for n, at in enumerate(created)
        )
        books.dump(*machines, pod(gpus=3, node="n0", start=7.3), until=72)
        amounts = [Decimal(nanos) / 10**9 for *_, nanos in lines]
        rows = zip(lines, amounts, strict=True)
        bill(
            books,
            [
                aws(f"{cost:f}", resource=f"i-0{n}", hour=24 + hour, hours=hours)
                for (n, hour, hours, _), cost in rows
            ],
        )
        (month,) = reconciled(books)["months"]
        billed = sum(row.cost_by_source.get("bill", 0) for row in books.report("pod,hour").rows)
    assert month["billed_cost"] == approx(float(sum(amounts)), abs=1e-10)
    assert float(billed) == month["matched_cost"]


def test_owned_servers_await_no_bill(books):
    books.dump(node("billed", provider_id=EC2), node("cloud", provider_id="aws:///z/i-0def"), node("own"))
    books.rates({"gpu_model": "A100", "price_per_node_hour": 1})
    bill(books, [aws("4", hour=24)])
    (month,) = reconciled(books)["months"]
    assert month["node_hours_by_source"] == {"bill": 1, "owned": 1, "rate_card": 1}
    assert month["estimated_node_hours"] == 1

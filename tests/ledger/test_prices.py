"""Which price applies, and in which currency."""

import csv
from decimal import Decimal

import pytest

import gpuhour
from gpuhour.model.hardware import model_matches
from gpuhour.model.list_prices import list_prices
from tests.builders import at, node, pod

P4D = {"node.kubernetes.io/instance-type": "p4d.24xlarge", "karpenter.sh/nodepool": "train"}
SPOT = {"karpenter.sh/capacity-type": "spot"}
MARCH = -24, 30 * 24


def hourly(price, **scope):
    return {**scope, "price_per_node_hour": price}


def test_node_beats_pool_beats_instance_type_beats_model_beats_list(books):
    books.dump(node(labels=P4D))
    total = books.total()
    assert total.cost_by_source == {"list": total.estimated_cost} == {"list": Decimal("21.957642")}
    assert "2026-07-20" in books.warnings()["list-price"]
    scopes = [{"gpu_model": "A100"}, {"instance_type": "P4D.24xlarge"}, {"pool": "train"}, {"node": "n1"}]
    for price, scope in enumerate(scopes, 1):
        books.rates(hourly(price, **scope))
        total = books.total()
        assert (total.cost_by_source, total.estimated_cost) == ({"rate_card": price}, 0)


@pytest.mark.parametrize(
    ("pattern", "model", "matches"),
    [
        ("A100", "NVIDIA-A100-SXM4-80GB", True),
        ("a100 80 GB", "NVIDIA-A100-SXM4-80GB", True),
        ("NVIDIA T4", "Tesla-T4", True),
        ("A10", "NVIDIA-A100-SXM4-80GB", False),
        ("A10", "NVIDIA-A10G", False),
        ("L4", "NVIDIA-L40S", False),
        ("A100-40GB", "NVIDIA-A100-SXM4-80GB", False),
    ],
)
def test_models_match_by_whole_words(pattern, model, matches):
    assert model_matches(pattern, model) is matches


def test_a_narrowed_row_beats_the_general_one(books):
    books.dump(node("a"), node("b", labels=SPOT), cluster="eu")
    books.dump(node("c"), cluster="us")
    books.rates(
        hourly(10, gpu_model="A100"),
        hourly(3, gpu_model="A100", capacity_type="SPOT"),
        hourly(8, gpu_model="A100", cluster="us"),
    )
    assert {key: row.cost for key, row in books.rows("node").items()} == {"a": 10, "b": 3, "c": 8}


@pytest.mark.parametrize("second", ["a100", "A100-80GB"])
def test_a_tie_in_a_card_is_refused_and_nothing_lands(books, second):
    books.dump(node())
    with pytest.raises(gpuhour.GpuhourError, match="tie"):
        books.rates(hourly(1, gpu_model="A100"), hourly(2, gpu_model=second))
    assert books.total().cost is None


def test_a_tie_that_only_a_node_reveals_is_an_error_with_a_way_out(books):
    books.dump(node())
    books.rates(hourly(1, gpu_model="A100"), hourly(2, gpu_model="SXM4"))
    with pytest.raises(gpuhour.GpuhourError, match=r"node n1.*--replace-rates"):
        books.total()
    books.rates(hourly(1, gpu_model="A100"), replace_rates=True)
    assert books.total().cost == 1


def test_a_corrected_rate_restates_the_past_and_says_so(books):
    books.dump(node())
    books.rates(hourly(1, node="n1"))
    assert books.total().cost == 1
    assert [notice.code for notice in books.rates(hourly(2, node="n1")).warnings] == ["rates-replaced"]
    assert books.total().cost == 2


def test_a_monthly_price_sums_exactly_over_each_calendar_month(books):
    books.dump(node(gpus=7, created=-29 * 24), pod(gpus=3), since=-29 * 24, until=MARCH[1])
    books.rates({"node": "n1", "price_per_node_month": "1000.01"})
    assert {key: row.cost for key, row in books.rows("month").items()} == {
        "2026-02": Decimal("1000.01"),
        "2026-03": Decimal("1000.01"),
    }


def test_an_owned_server_costs_depreciation_hosting_and_power(books):
    books.dump(node(), since=MARCH[0], until=MARCH[1])
    server = {"purchase_price": 240000, "life_years": 4, "hosting_per_month": 500}
    books.rates({"node": "n1", **server, "power_kw": 10, "pue": 1.25, "price_per_kwh": 0.1})
    assert books.total().cost == 5000 + 500 + 744 * Decimal("1.25")


def test_spot_uses_a_spot_list_price_or_says_that_it_overstates(books):
    gke = {"node.kubernetes.io/instance-type": "g2-standard-4", "cloud.google.com/gke-spot": "true"}
    books.dump(
        node("aws", labels={**P4D, **SPOT}, provider_id="aws:///eu-west-1a/i-1"), node("gke", 1, labels=gke)
    )
    assert books.rows("node")["gke"].cost == Decimal("0.397336")
    warnings = books.warnings()
    assert "train" in warnings["spot-at-list-price"]
    assert "eu-west-1" in warnings["list-price-region"]


def test_free_is_a_price_and_no_price_is_not_free(books):
    books.dump(node("donated"), node("mystery"))
    books.rates(hourly(0, node="donated"))
    rows = books.rows("node")
    assert (rows["donated"].cost, rows["mystery"].cost, books.total().unpriced_gpu_hours) == (0, None, 8)


def test_currencies_are_never_added(books):
    books.dump(node("own"), node("cloud", labels=P4D))
    books.rates(hourly(5, node="own", currency="EUR"))
    report = books.report()
    assert (report.currency, report.total.cost, report.total.unpriced_gpu_hours) == ("EUR", 5, 8)
    assert "USD" in books.warnings()["other-currency"]
    books.rates(hourly(7, node="cloud", currency="GBP"))
    with pytest.raises(gpuhour.GpuhourError, match="EUR and GBP"):
        books.report()
    assert books.total(currency="gbp").cost == 7


def test_list_prices_agree_with_their_sources(shared_data):
    published = {}
    for name in ("aws", "azure", "gcp"):
        with (shared_data / "prices" / f"{name}_gpu.csv").open() as file:
            published.update({(row["instance_type"], row["region"]): row for row in csv.DictReader(file)})
    for price in list_prices().values():
        row = published[price.instance_type, price.region]
        assert price.usd_per_hour == round(Decimal(row["usd_per_hour"]), 6)
        assert price.cards == int(row.get("gpu_count", price.cards))


def test_a_price_too_large_to_keep_exactly_is_refused(books):
    books.dump(node(gpus=16))
    books.rates({"node": "n1", "price_per_gpu_hour": 999_999_999})
    with pytest.raises(gpuhour.GpuhourError, match="n1 is priced too high"):
        books.total()


def test_a_new_rate_rebuilds_only_the_days_from_its_start(books):
    books.dump(node(), until=72)
    books.rates(hourly(1, node="n1"))
    assert books.total().cost == 72
    books.rates(hourly(2, node="n1") | {"from": at(60)})
    assert books.total().cost == 60 + 2 * 12
    days = sorted((books.data / "cache" / "ledger").glob("*-[0-9]*"))
    assert [len(list(day.iterdir())) for day in days] == [1, 1, 2]

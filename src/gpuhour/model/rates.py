"""Rate cards, and which price applies to a node at a given time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import combinations
from typing import Literal

from msgspec import Struct

from gpuhour.model.errors import BadInput
from gpuhour.model.hardware import model_matches, model_words
from gpuhour.model.list_prices import list_price
from gpuhour.model.platform import Platform
from gpuhour.model.times import format_time
from gpuhour.model.units import from_nanos, to_nanos

SELECTORS = ("node", "pool", "instance_type", "gpu_model")
NARROWERS = ("cluster", "capacity_type")
PriceSource = Literal["bill", "latest_bill", "rate_card", "list"]
ESTIMATES: tuple[PriceSource, ...] = ("latest_bill", "list")


class Rate(Struct, frozen=True, kw_only=True):
    """One row of a rate card. Amounts are in billionths of the currency, and add up."""

    node: str = ""
    pool: str = ""
    instance_type: str = ""
    gpu_model: str = ""
    cluster: str = ""
    capacity_type: str = ""
    start: int = 0
    currency: str = "USD"
    per_gpu_hour: int = 0
    per_node_hour: int = 0
    per_node_month: int = 0
    purchased: bool = False  # the amounts are an owned server's running cost
    origin: str = ""  # file and row, for messages

    @property
    def scope(self) -> tuple[object, ...]:
        """Rows with the same scope say the price of the same thing."""
        return (*self._exact, tuple(sorted(model_words(self.gpu_model))))

    @property
    def _exact(self) -> tuple[object, ...]:
        return self.node, self.pool, self.instance_type.lower(), self.cluster, self.capacity_type, self.start

    @property
    def amounts(self) -> tuple[str, int, int, int]:
        return self.currency, self.per_gpu_hour, self.per_node_hour, self.per_node_month

    @property
    def row(self) -> dict[str, str | Decimal | None]:
        """Under a rate card's column names. An owned server has both an hourly and a monthly price."""
        prices = {name: getattr(self, name) for name in ("per_gpu_hour", "per_node_hour", "per_node_month")}
        given = {name: nanos for name, nanos in prices.items() if nanos} or {"per_node_hour": 0}
        return {
            **{name: getattr(self, name) for name in (*SELECTORS, *NARROWERS)},
            "from": format_time(self.start) if self.start else None,
            "currency": self.currency,
            **{f"price_{name}": from_nanos(given[name]) if name in given else None for name in prices},
        }

    @property
    def precedence(self) -> tuple[object, ...]:
        selectors = (bool(getattr(self, name)) for name in SELECTORS)
        return (*selectors, sum(bool(getattr(self, name)) for name in NARROWERS), self.start)


@dataclass(frozen=True)
class Price:
    """What one machine costs: `per_hour` every hour, and `per_month` spread over each calendar month."""

    source: PriceSource
    currency: str
    per_hour: int
    per_month: int = 0
    cards_only: bool = False  # a rate for the cards, with no host in it
    purchased: bool = False


@dataclass(frozen=True)
class Machine:
    """What a rate can select a node by."""

    cluster: str
    name: str
    platform: Platform
    model: str
    cards: int


def check_ties(rates: Iterable[Rate]) -> None:
    """Refuse rows that would both price some node, before any such node is met."""
    alike = defaultdict(list)
    for rate in rates:
        alike[rate._exact, bool(rate.gpu_model)].append(rate)
    for group in alike.values():
        for one, other in combinations({(rate.scope, rate.amounts): rate for rate in group}.values(), 2):
            first, second = model_words(one.gpu_model), model_words(other.gpu_model)
            if one.amounts != other.amounts and (first <= second or second <= first):
                raise _tie(one, other, "the same nodes")


def _tie(one: Rate, other: Rate, subject: str) -> BadInput:
    return BadInput(
        f"{one.origin} and {other.origin} tie: both price {subject}, differently. Remove one, narrow it by "
        "cluster or capacity_type, or give it a later 'from'. `gpuhour import --replace-rates FILE` "
        "drops the rates imported earlier."
    )


class PriceBook:
    def __init__(self, rates: Sequence[Rate]) -> None:
        self.changes = sorted({rate.start for rate in rates})
        self._found: dict[tuple[object, ...], Price | None] = {}
        self._by_node: dict[str, list[Rate]] = defaultdict(list)
        for rate in rates:
            self._by_node[rate.node].append(rate)

    def price(self, machine: Machine, at: int) -> Price | None:
        """The rate card's price, else the list price, else None: unpriced."""
        named = machine.name if machine.name in self._by_node else ""
        key = (
            machine.cluster,
            named,
            machine.platform,
            machine.model,
            machine.cards,
            bisect_right(self.changes, at),
        )
        if key not in self._found:
            self._found[key] = self._select(machine, at)
        return self._found[key]

    def _select(self, machine: Machine, at: int) -> Price | None:
        candidates = (*self._by_node.get(machine.name, ()), *self._by_node.get("", ()))
        matching = [rate for rate in candidates if rate.start <= at and _selects(rate, machine)]
        if not matching:
            return _listed(machine.platform)
        best = max(matching, key=lambda rate: rate.precedence)
        for rate in matching:
            if rate.precedence == best.precedence and rate.amounts != best.amounts:
                raise _tie(best, rate, f"node {machine.name}")
        per_hour = best.per_node_hour + best.per_gpu_hour * machine.cards
        return Price(
            "rate_card", best.currency, per_hour, best.per_node_month, best.per_gpu_hour > 0, best.purchased
        )


def _selects(rate: Rate, machine: Machine) -> bool:
    platform = machine.platform
    return (
        rate.pool in ("", platform.pool)
        and rate.cluster in ("", machine.cluster)
        and rate.capacity_type in ("", platform.capacity_type)
        and rate.instance_type.lower() in ("", platform.instance_type.lower())
        and (not rate.gpu_model or model_matches(rate.gpu_model, machine.model))
    )


def _listed(platform: Platform) -> Price | None:
    listed = list_price(platform.instance_type)
    if listed is None:
        return None
    spot = listed.spot_usd_per_hour if platform.capacity_type == "spot" else None
    return Price("list", "USD", to_nanos(spot or listed.usd_per_hour))


def owned_amounts(
    *,
    purchase_price: Decimal,
    life_months: Decimal,
    residual_value: Decimal,
    power_kw: Decimal,
    pue: Decimal,
    price_per_kwh: Decimal,
    hosting_per_month: Decimal,
) -> tuple[int, int]:
    """An owned server's cost per hour (power) and per month (straight-line depreciation and hosting)."""
    per_month = (purchase_price - residual_value) / life_months + hosting_per_month
    return to_nanos(power_kw * pue * price_per_kwh), to_nanos(per_month)

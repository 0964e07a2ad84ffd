"""The price of a machine, and of a GPU-hour on it with the data that it sends home."""

from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

from msgspec.structs import replace

from gpuhour.burst.planning.view import View
from gpuhour.diagnosis.bodies import once
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.plans import Offer, Quote, Transfer
from gpuhour.model.burst.policies import Policy
from gpuhour.model.cluster import workload_of
from gpuhour.model.facts import Pod
from gpuhour.model.list_prices import list_price
from gpuhour.model.names import positive_number
from gpuhour.model.platform import POOL_LABELS, Platform
from gpuhour.model.rates import Machine, PriceBook
from gpuhour.model.units import HOURS_PER_MONTH, NANOS

DECLARED = "gpuhour.io/transfer-gb-per-gpu-hour"  # a pod's annotation
ASSUMED_GB = 5.0
# The clouds' first tier for data sent to the internet, which is where a tunnel's packets go.
PRICE_PER_GB = {"aws": 0.09, "gcp": 0.12, "azure": 0.087, "onprem": 0.02}


def traffic_of(view: View, policy: Policy, pod: Pod) -> Transfer:
    """Not priced yet. Zero is no figure, and a pod's author cannot undercut the policy's to pass its cap."""
    stated = policy.spec.workloads.transfer_gb_per_gpu_hour or 0
    if declared := max(positive_number((pod.annotations or {}).get(DECLARED)) or 0, stated):
        return Transfer(gb_per_gpu_hour=declared, basis="declared", price_per_gb=0)
    if (measured := view.measured_transfer.get(workload_of(pod), 0)) > 0:
        return Transfer(gb_per_gpu_hour=measured, basis="measured", price_per_gb=0)
    return Transfer(gb_per_gpu_hour=ASSUMED_GB, basis="assumed", price_per_gb=0)


def transfer_from(view: View, policy: Policy, location: Location, pods: Iterable[Pod]) -> Transfer:
    """That of the pod which sends most, so that the cap holds whichever of them a node gets."""
    most = max((traffic_of(view, policy, pod) for pod in pods), key=lambda one: one.gb_per_gpu_hour)
    price = location.spec.transfer_price_per_gb
    return replace(
        most, price_per_gb=PRICE_PER_GB[location.spec.provider] if price is None or price < 0 else price
    )


def quoted(view: View, offer: Offer, transfer: Transfer) -> Quote:
    offer = offer if offer.price_per_hour is not None else _priced(view, offer)
    exact = exact_price(offer, transfer)
    return Quote(offer=offer, transfer=transfer, price_per_gpu_hour=None if exact is None else float(exact))


def exact_price(offer: Offer, transfer: Transfer) -> Fraction | None:
    if offer.price_per_hour is None:
        return None
    return _sum(offer.price_per_hour, offer.gpus, transfer.gb_per_gpu_hour, transfer.price_per_gb)


@lru_cache(maxsize=4096)
def as_typed(amount: float) -> Fraction:
    """4.05 and 0.45 make 4.50, which as floats they need not."""
    return Fraction(repr(amount))


@lru_cache(maxsize=4096)
def _sum(per_hour: float, gpus: int, gb: float, per_gb: float) -> Fraction:
    return as_typed(per_hour) / gpus + as_typed(gb) * as_typed(per_gb)


@once
def _books(view: View) -> dict[str, PriceBook]:
    """What an owned server costs says nothing of a cloud's machine, nor an ordinary rate of a spot one."""
    dollars = [one for one in view.rates if one.currency == "USD"]
    rented = [one for one in dollars if not one.purchased]
    spot = [one for one in rented if one.capacity_type == "spot"]
    return {"owned": PriceBook(dollars), "on-demand": PriceBook(rented), "spot": PriceBook(spot)}


def _priced(view: View, offer: Offer) -> Offer:
    cloud, _, region = offer.location.partition("/")
    bought = "spot" if offer.spot else "on-demand"
    platform = Platform(offer.labels.get(POOL_LABELS[0], ""), offer.machine_type, bought, cloud, region)
    name = offer.zone if offer.owned else ""
    machine = Machine(view.state.cluster, name, platform, offer.gpu_model, offer.gpus)
    price = _books(view)["owned" if offer.owned else bought].price(machine, view.state.at)
    if price is None:
        return offer
    if price.source == "list":
        listed = list_price(offer.machine_type)
        if not listed or listed.cloud != cloud or (offer.spot and listed.spot_usd_per_hour is None):
            return offer
    per_hour = (price.per_hour + -(-price.per_month // HOURS_PER_MONTH)) / NANOS
    return replace(
        offer, price_per_hour=per_hour, price_source="list" if price.source == "list" else "rate-card"
    )

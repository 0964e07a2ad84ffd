"""How one explanation writes its amounts and places."""

from dataclasses import dataclass
from decimal import Decimal

from gpuhour.diagnosis.words import number
from gpuhour.model.explanation import Explanation
from gpuhour.model.times import DAY, HOUR
from gpuhour.render.amounts import Scale, money
from gpuhour.render.words import DASH


@dataclass(frozen=True)
class Figures:
    explanation: Explanation

    def scale(self, largest: float | None) -> Scale:
        return Scale.of_money(Decimal(str(largest or 0)), self.explanation.currency)

    def money(self, amount: float | None) -> str:
        return money(amount, self.explanation.currency)

    def place(self, cluster: str, name: str) -> str:
        """The cluster is named only when there are several."""
        return f"{cluster}: {name}".removesuffix(": ") if len(self.explanation.clusters) > 1 else name


def amount(value: float | None) -> str:
    if not value:
        return DASH
    return f"{value:,.0f}" if value >= 100 else number(value) if value >= 0.005 else "<0.01"


def short_time(seconds: float) -> str:
    for unit, size, least in (("d", DAY, 2), ("h", HOUR, 1), ("m", 60, 1)):
        if seconds >= least * size:
            return f"{round(seconds / size, 0 if unit == 'm' else 1):,g}{unit}"
    return f"{seconds:.0f}s"

"""Money and GPU time, written to one precision throughout a report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from gpuhour.render.rounding import round_grid
from gpuhour.render.words import UNPRICED, printable

Amount = Decimal | float | None

SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_WHOLE_FROM = 1000


@dataclass(frozen=True)
class Scale:
    digits: int
    prefix: str = ""

    @classmethod
    def of_money(cls, total: Decimal | None, currency: str) -> "Scale":
        return cls(0 if (total or 0) >= _WHOLE_FROM else 2, SYMBOLS.get(currency, f"{printable(currency)} "))

    @classmethod
    def of_gpus(cls, total: float, parts: Iterable[float]) -> "Scale":
        if total >= _WHOLE_FROM or all(part == round(part) for part in parts):
            return cls(0)
        return cls(1 if total >= 100 else 2)

    def text(self, amount: Amount) -> str:
        return self.parts([amount])[0]

    def parts(self, amounts: Sequence[Amount]) -> list[str]:
        """Amounts that add up, as written, to their written sum."""
        return list(map(self.write, self.rounded(amounts), amounts))

    def rounded(self, amounts: Sequence[Amount]) -> list[int]:
        """In units of the last digit written."""
        return round_grid([], [self._units(amount) for amount in amounts])[0]

    def grid(self, rows: Sequence[Sequence[Amount]], totals: Sequence[Amount]) -> list[list[str]]:
        """The rows and then their totals, each followed by its sum, adding up across and down."""
        amounts = [*rows, totals]
        *exact, exact_totals = ([self._units(amount) for amount in row] for row in amounts)
        return [
            [*map(self.write, rounded, row), self.write(sum(rounded), _sum(row))]
            for rounded, row in zip(round_grid(exact, exact_totals), amounts, strict=True)
        ]

    def write(self, units: int, exact: Amount) -> str:
        if exact is None:
            return UNPRICED
        if units == 0 and exact > 0:
            return "<" + self.write(1, exact)
        sign = "-" if units < 0 else ""
        return f"{sign}{self.prefix}{Decimal(abs(units)).scaleb(-self.digits):,.{self.digits}f}"

    def _units(self, amount: Amount) -> Decimal:
        return Decimal(str(amount or 0)).scaleb(self.digits)


def money(amount: float | None, currency: str) -> str:
    """Alone in a sentence, hundreds need no cents."""
    return Scale.of_money(Decimal(str(10 * abs(amount or 0))), currency).text(amount)


def usd(amount: float | None) -> str:
    if amount is None:
        return UNPRICED
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def _sum(amounts: Sequence[Amount]) -> Amount:
    known = [float(amount) for amount in amounts if amount is not None]
    return sum(known) if known else None

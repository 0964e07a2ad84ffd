"""Rows as cells of text, shared by the terminal, Markdown and HTML so that their numbers agree."""

from dataclasses import dataclass, replace

from gpuhour.model.report import Measures, Row
from gpuhour.render.amounts import SYMBOLS, Amount
from gpuhour.render.view import View, cost_parts, gpu_parts
from gpuhour.render.words import DASH, UNKNOWN, dimension_name, heading, key_name, percent, plural, printable

ESTIMATED = "*"
PARTLY_PRICED = "+"
PAGE_ROWS = 500


@dataclass(frozen=True)
class Column:
    name: str
    unit: str
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """`keys`, `marks` and each column's cells have an entry for each row shown, then one for the total."""

    dimensions: list[str]
    keys: list[list[str]]
    columns: list[Column]
    marks: list[str]
    left_out: int

    @property
    def title(self) -> str:
        return f"By {', '.join(self.dimensions)}"

    @property
    def headings(self) -> list[str]:
        return list(map(heading, self.dimensions))

    @property
    def more(self) -> str:
        count = plural(f"{self.left_out:,}", "more row")
        return f"{count}, counted in the total. --format csv has them all." if self.left_out else ""


def tables(view: View, limit: int = PAGE_ROWS) -> list[Table]:
    return [table(view, rows, limit) for rows in view.groups if rows[0].key]


def table(view: View, rows: list[Row], limit: int = PAGE_ROWS) -> Table:
    shown, dimensions = rows[:limit], list(rows[0].key)
    keys = [[key_name(row.key[name]) for name in dimensions] for row in shown]
    return Table(
        dimensions=[dimension_name(name) for name in dimensions],
        keys=[*keys, ["Total"] + [""] * (len(dimensions) - 1)],
        columns=_columns(view, shown),
        marks=[marks(row) for row in (*shown, view.total)],
        left_out=len(rows) - len(shown),
    )


def marks(measures: Measures) -> str:
    partly_priced = measures.cost is not None and measures.unpriced_gpu_hours > 0
    return ESTIMATED * bool(measures.estimated_cost) + PARTLY_PRICED * partly_priced


def _columns(view: View, rows: list[Row]) -> list[Column]:
    total, currency = view.total, view.report.currency
    lines = [*rows, total]
    gpu_unit, cost_unit = ("GPUs", "cost/h") if view.is_present else ("GPU-h", "cost")
    money = view.money
    if currency not in SYMBOLS:
        money, cost_unit = replace(money, prefix=""), cost_unit.replace("cost", printable(currency))
    gpus = view.gpus.grid([gpu_parts(row) for row in rows], gpu_parts(total))
    costs = money.grid([cost_parts(row) for row in rows], cost_parts(total))

    def gpu_column(name: str, part: int) -> Column:
        cells = [_unless_nil(gpus[i][part], gpu_parts(line)[part]) for i, line in enumerate(lines)]
        return Column(name, gpu_unit, cells)

    def cost_column(name: str, part: int) -> Column:
        cells = [
            _unless_nil(costs[i][part], cost_parts(line)[part], [*gpu_parts(line), 0][part])
            for i, line in enumerate(lines)
        ]
        return Column(name, cost_unit, cells)

    held = money.grid([[row.unused_cost] for row in rows], [total.unused_cost])
    unused = [_if_measured(held[i][0], line) for i, line in enumerate(lines)]
    utilization = [_if_measured(percent(line.utilization), line) for line in lines]
    *transfers, in_all = transfer = [line.estimated_transfer_cost for line in lines]
    grid = money.grid([[one] for one in transfers], [in_all]) if in_all else []
    sent = [_unless_nil(cells[0], amount) for cells, amount in zip(grid, transfer, strict=False)]
    priced, unobserved = total.cost is not None, total.unobserved_gpu_hours > 0
    candidates = [
        (gpu_column("Allocated", 0), True),
        (cost_column("Allocated", 0), priced),
        (gpu_column("Idle", 1), True),
        (cost_column("Idle", 1), priced),
        (Column("", "Util.", utilization), True),
        (Column("Unused", cost_unit, unused), priced),
        (cost_column("Unobserved", 2) if total.unobserved_cost else gpu_column("Unobserved", 2), unobserved),
        (cost_column("Host", 3), bool(total.host_cost)),
        (Column(f"Transfer{ESTIMATED}", "extra", sent), bool(in_all)),
        (Column("Total", cost_unit, [line[-1] for line in costs]), True),
    ]
    return [column for column, wanted in candidates if wanted]


def _unless_nil(text: str, *amounts: Amount) -> str:
    return text if any(amounts) else DASH


def _if_measured(text: str, measures: Measures) -> str:
    if measures.utilization is not None:
        return text
    return UNKNOWN if measures.allocated_gpu_hours else DASH

"""How each class, team and queue was served, and which declarations are broken."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from gpuhour.diagnosis.words import count, listed
from gpuhour.model.explanation import Service, Spread
from gpuhour.model.report import NONE
from gpuhour.render.explanation.figures import Figures, amount, short_time
from gpuhour.render.page import Block, Entry, Grid, Paragraph
from gpuhour.render.words import DASH, UNKNOWN, key_name, more

_Columns = dict[str, Callable[[Service], str]]


def _time(spread: Spread | None, statistic: str) -> str:
    return DASH if spread is None else short_time(getattr(spread, statistic))


def _known(value: float | None) -> str:
    return UNKNOWN if value is None else amount(value)


def _unmeasured(row: Service) -> float:
    """Active hours are of the measured ones, so a gap that would mislead is shown."""
    gap = row.allocated_gpu_hours - row.measured_gpu_hours
    return gap if row.measured_gpu_hours and gap > 0.02 * row.allocated_gpu_hours else 0


_WORK: _Columns = {
    "Wait median": lambda row: _time(row.queue_wait, "median"),
    "Wait p95": lambda row: _time(row.queue_wait, "p95"),
    "First work": lambda row: _time(row.time_to_first_work, "median"),
    "Run median": lambda row: _time(row.run_time, "median"),
    "Done": lambda row: amount(row.completions),
    "Failed starts": lambda row: amount(row.failed_starts),
    "Held GPU-h": lambda row: amount(row.allocated_gpu_hours),
    "Unmeasured GPU-h": lambda row: amount(_unmeasured(row)),
    "Active GPU-h": lambda row: _known(row.active_gpu_hours) if row.allocated_gpu_hours else DASH,
    "Lost GPU-h": lambda row: amount(row.interrupted_gpu_hours),
}


def service(figures: Figures, most: int) -> Iterator[Block]:
    output: _Columns = {
        "Energy kWh": lambda row: amount(row.energy_kwh),
        "Tokens a second": lambda row: amount(row.tokens_per_second),
        "Cost per million tokens": lambda row: (
            DASH if row.cost_per_million_tokens is None else figures.money(row.cost_per_million_tokens)
        ),
    }
    tables = [(name, rows, _WORK) for name, rows in figures.explanation.service.items()]
    tables += [(name, rows, output) for name, rows, _ in tables if name == "class"]
    for name, rows, columns in tables:
        shown = sorted(rows, key=lambda row: -row.allocated_gpu_hours)[: 2 * most]
        filled = {title: cell for title, cell in columns.items() if any(cell(row) != DASH for row in shown)}
        if filled and any(row.key[name] != NONE for row in rows):
            keys = (figures.place(row.key.get("cluster", ""), key_name(row.key[name])) for row in shown)
            cells = [
                [key, *(cell(row) for cell in filled.values())] for key, row in zip(keys, shown, strict=True)
            ]
            yield Grid([name.capitalize(), *filled], cells)
            yield Paragraph(more(len(rows) - len(shown), "row"), "note")


def workloads(figures: Figures) -> Iterator[Block]:
    by_class: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for one in figures.explanation.workloads:
        by_class[one.work_class][one.reason].append(one.workload)
    lines = []
    for name, reasons in sorted(by_class.items()):
        common = sorted(reasons.items(), key=lambda item: -len(item[1]))[0]
        total = sum(map(len, reasons.values()))
        lines.append((name, f"{count(total, 'workload')}, such as {common[1][0]}: {common[0]}"))
    if lines:
        yield Entry("Classes", lines)


def breaches(figures: Figures, most: int) -> Iterator[Block]:
    by_rule = defaultdict(list)
    for one in figures.explanation.breaches:
        by_rule[one.cluster, one.work_class, one.rule].append(one)
    for (cluster, work_class, rule), found in by_rule.items():
        shown = max(1, most // 3)
        lines = [("", one.message) for one in found[:shown]]
        if rest := [one.workload for one in found[shown:]]:
            lines.append(("", f"Also {listed(rest)}."))
        yield Entry(figures.place(cluster, work_class), lines, rule)

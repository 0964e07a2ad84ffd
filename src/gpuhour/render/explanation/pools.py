"""Each pool's figures and verdict, and the queues in front of them."""

from collections.abc import Iterator

from gpuhour.diagnosis.words import count, listed, number
from gpuhour.model.explanation import Pool
from gpuhour.render.explanation.figures import Figures, amount, short_time
from gpuhour.render.page import Block, Entry, Grid, Paragraph
from gpuhour.render.words import DASH, UNKNOWN, more, percent

_HEADER = "Verdict|GPUs|Allocatable|Held|Free|Largest block|Util.|GPU memory|Pods waiting"


def blocks(figures: Figures, most: int) -> Iterator[Block]:
    pools = sorted(figures.explanation.pools, key=lambda pool: (pool.verdict == "healthy", -pool.gpus))
    clusters = figures.explanation.clusters
    for cluster in clusters:
        if own := [pool for pool in pools if pool.cluster == cluster]:
            header = [f"Pool in {cluster}" if len(clusters) > 1 else "Pool", *_HEADER.split("|")]
            yield Grid(header, [_row(pool) for pool in own[: 5 * most]], keys=2)
            yield Paragraph(more(len(own) - 5 * most, "pool"), "note")
    faulted = {(one.cluster, one.pool) for one in figures.explanation.findings}
    noted = [
        pool
        for pool in pools
        if pool.verdict != "healthy"
        or pool.autoscaler
        or pool.headroom_gpus
        or (pool.cluster, pool.pool) in faulted
    ]
    yield from (_entry(figures, pool) for pool in noted[: 2 * most] if pool.free_gpus is not None)


def _row(pool: Pool) -> list[str]:
    counts = (pool.gpus, pool.allocatable_gpus, pool.allocated_gpus, pool.free_gpus, pool.largest_free_block)
    return [
        pool.pool,
        pool.verdict,
        *(UNKNOWN if gpus is None else amount(gpus) for gpus in counts),
        percent(pool.utilization) if pool.allocated_gpus != 0 else DASH,
        percent(pool.memory_utilization),
        amount(pool.pending_pods),
    ]


def _entry(figures: Figures, pool: Pool) -> Entry:
    stranded = [f"{number(gpus)} {cause}" for cause, gpus in pool.stranded_gpus.items()]
    lines = [
        ("Why", pool.reason),
        ("Stranded", listed(stranded, 10)),
        ("Domains", _domains(pool) if pool.verdict == "fragmentation" else ""),
        ("Headroom", f"{count(pool.headroom_gpus, 'GPU')}, as declared" if pool.headroom_gpus else ""),
        *(("Autoscaler", text) for text in pool.autoscaler[:4]),
    ]
    title = figures.place(pool.cluster, pool.pool)
    return Entry(title, [(label, text) for label, text in lines if text], pool.verdict)


def _domains(pool: Pool) -> str:
    best = {one.label: one for one in sorted(pool.domains, key=lambda one: one.free_gpus)}
    return "; ".join(
        f"at most {number(one.free_gpus)} free in one {label} ({one.value})" for label, one in best.items()
    )


def queues(figures: Figures, most: int) -> Iterator[Block]:
    found = sorted(figures.explanation.queues, key=lambda one: -one.waiting_gpus)
    rows = [
        [
            figures.place(one.cluster, one.queue),
            UNKNOWN if one.quota_gpus is None else amount(one.quota_gpus),
            *map(amount, (one.admitted_gpus, one.allocatable_gpus, one.free_gpus)),
            *map(amount, (one.waiting_jobs, one.waiting_gpus)),
            DASH if one.oldest_seconds is None else short_time(one.oldest_seconds),
        ]
        for one in found[: 2 * most]
    ]
    if rows:
        header = "Queue|Quota|Admitted|Allocatable|Free|Jobs waiting|GPUs waiting|Oldest"
        yield Grid(header.split("|"), rows)
        yield Paragraph(more(len(found) - len(rows), "queue"), "note")

"""A move to a smaller GPU in words and patches, beginning with its benchmark."""

from collections.abc import Iterator

from gpuhour.diagnosis.words import count, listed
from gpuhour.model.effects import Effect
from gpuhour.model.footprints import Server
from gpuhour.model.proposals import Canary, Sign
from gpuhour.model.servers import SGLANG
from gpuhour.proposals.dossier import Dossier, Work
from gpuhour.proposals.drafts import Draft, PodChange
from gpuhour.proposals.needs import Need, footprint_of, gib
from gpuhour.proposals.patches import owners
from gpuhour.proposals.patches.owners.subject import is_described
from gpuhour.proposals.rules.smaller_gpu.cards import Card
from gpuhour.proposals.rules.smaller_gpu.moves import NEW_POOL, Load, Move


def memory_fraction(server: Server | None) -> float | None:
    """SGLang's flag leaves out working memory, so it must leave more of the card."""
    return None if server is None else 0.85 if server.name == SGLANG else 0.9


def draft(
    dossier: Dossier, work: Work, need: Need, card: Card, move: Move, load: Load, price: float
) -> Draft:
    offer, server = move.offer, footprint_of(dossier, work).server
    new, fraction = offer.card, memory_fraction(server)
    change = PodChange(node_selector=move.selector, tolerations=move.tolerations, memory_fraction=fraction)
    edit = owners.change_pods(dossier, work.name, change)
    least, most = new.slowdown_from(card)
    uncertain = need.doubtful or need.compute * most > 1 or "bfloat16" in new.lacks_of(card)
    return Draft(
        kind="smaller-gpu",
        target=work.name,
        title=f"Benchmark {work.name} on {offer.model} in place of {work.host.layout.model}",
        risk="high" if uncertain else "medium",
        pool=work.pool,
        workloads=[work.name],
        change={
            "gpu_model_from": work.host.layout.model,
            "gpu_model_to": offer.model,
            "pool_to": offer.pool.name if offer.pool else None,
            "instance_type": offer.instance_type or None,
            "nodes_to_add": move.nodes_to_add,
            **({"memory_fraction": fraction} if fraction else {}),
        },
        why=[*need.why, *_why(need, card, move), _prices(dossier, move, load, price)],
        evidence={
            **need.evidence,
            "usable_memory_mib": round(new.usable_mib),
            "slowdown": [round(least, 2), round(most, 2)],
            "mean_pods": round(load.mean, 3),
            "peak_pods": load.peak,
            "cost_per_hour_from": round(load.mean * price, 4),
            "cost_per_hour_to": round(move.cost_per_hour, 4),
            "estimated": offer.estimated,
        },
        edit=edit,
        steps=[*_steps(work, move, server)],
        rollback=[
            f"Apply the rollback patch, which sends its pods back to {work.pool}. They wait there for room."
        ],
        canary=_benchmark(work, new),
        signs=[Sign("pod-model", work.name, value=offer.model)],
        gpus_freed=load.mean,
        effect=Effect(pool=work.pool, leaving=frozenset({work.name})),
        added_cost_per_hour=move.cost_per_hour,
    )


def _why(need: Need, card: Card, move: Move) -> Iterator[str]:
    new = move.offer.card
    least, most = new.slowdown_from(card)
    fits = f"The {new.name} has {gib(new.usable_mib)}"
    if most == 1:
        yield f"{fits}, and is no slower on paper."
    else:
        yield (
            f"{fits}, and is {least:.1f} to {most:.1f} times slower on paper, so it would be "
            f"{need.compute * least:.0%} to {need.compute * most:.0%} busy at the busiest, and each request "
            "or step would take longer."
        )
    if lacking := new.lacks_of(card):
        yield f"The {new.name} lacks {listed(lacking)}: work that relies on that would fail or slow down."


def _prices(dossier: Dossier, move: Move, load: Load, price: float) -> str:
    offer, currency = move.offer, dossier.currency
    where = offer.instance_type or offer.card.name
    source = "an estimate at the list price" if offer.estimated else "at your rates"
    host = "" if offer.room else ", if a node with one card has the CPUs and memory that a pod asks for"
    return (
        f"With {count(round(load.mean, 2), 'GPU')} on average, it costs {load.mean * price:,.2f} {currency} "
        f"an hour now, and would cost {move.cost_per_hour:,.2f} on {where}, {source}{host}."
    )


def _steps(work: Work, move: Move, server: Server | None) -> Iterator[str]:
    offer, nodes = move.offer, count(move.nodes_to_add, "node")
    if offer.pool and move.nodes_to_add:
        yield f"Add {nodes} of {offer.card.name} to {offer.pool.name}, which lacks the room."
    elif move.nodes_to_add:
        kind = (
            offer.instance_type
            or f"one {offer.card.name} each, labelled {NEW_POOL}={move.selector[NEW_POOL]}"
        )
        yield (
            f"Create a pool of {nodes} ({kind}), in the zones of {work.pool} and with its taints and your "
            "own labels. Check the quota first. Until it exists, the patched pods cannot start."
        )
    if not offer.pool:
        yield (
            f"GPU pods that name no pool or model could land on the new nodes too. Pin those that need "
            f"more than {gib(offer.card.usable_mib)} to {work.pool}."
        )
    if server and (fraction := memory_fraction(server)):
        cache = offer.card.usable_mib * fraction - (server.weights_mib or 0)
        tokens = f", or about {int(cache * server.tokens_per_mib):,} tokens" if server.tokens_per_mib else ""
        yield (
            f"Its KV cache will have {gib(cache)}{tokens}. Set its longest context (--max-model-len in "
            "vLLM) to no more than that holds, or it may refuse to start. Fewer prefixes will stay cached."
        )
    if not is_described(work.newest):
        yield (
            "Prometheus does not show its node selector or affinity. Remove any pin to its present pool or "
            "model in the same change, or the new pods fit nowhere."
        )
    yield "If the benchmark passes, apply the patch. Its pods restart on the new nodes."


def _benchmark(work: Work, card: Card) -> Canary:
    serving = work.owned.work_class == "online-inference"
    return Canary(
        scope=f"A copy of one pod of {work.name} on one {card.name}, "
        + (
            "with one replica's share of real or replayed traffic"
            if serving
            else "with its heaviest real input"
        ),
        duration="24 hours that include its busiest hour" if serving else "one whole run",
        criteria=[
            "It starts, and its results match those of today's pods.",
            f"No out-of-memory error, with the {card.name}'s {gib(card.usable_mib)}.",
            *(
                (
                    "p99 latency and the error rate meet its objective, or stay within 10% of today's.",
                    "It keeps up at the busiest hour without more replicas, which would use up the saving.",
                )
                if serving
                else ("It finishes in time, and the longer run still costs less than today's.",)
            ),
        ],
    )

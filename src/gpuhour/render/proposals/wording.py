"""Savings and backtests in sentences."""

from gpuhour.diagnosis.words import count, duration, listed
from gpuhour.model.proposals import Backtest, Proposal, Proposals
from gpuhour.render import words
from gpuhour.render.amounts import money


def headline(result: Proposals) -> str:
    if not result.proposals:
        declined = f" {count(len(result.declined), 'change')} could not be backed by this history."
        return "There is nothing to propose." + declined * bool(result.declined)
    number, currency = len(result.proposals), result.currency
    changes = count(number, "change")
    cash, kept = result.total_monthly_saving, result.total_monthly_capacity_value
    freed = f" and free{'s' * bool(cash)} {gpus(result.total_gpus_freed)}" * bool(result.total_gpus_freed)
    if cash:
        opening = f"Saves about {money(cash, currency)} a month{freed}, with {changes}."
    elif result.total_gpus_freed:
        unpriced = any(one.monthly_saving is None for one in result.proposals)
        lack = "They have no price, so the saving is unknown" if unpriced else "It saves no cash"
        opening = f"Frees {gpus(result.total_gpus_freed)}, with {changes}. {lack}."
    else:
        opening = f"{changes} to consider. No cash is saved, and no GPU is freed."
    return opening + _provisos(result) + _kept(kept, currency, "Apart from that, " if cash else "")


def _provisos(result: Proposals) -> str:
    """What the total would otherwise hide."""
    counted, cash = [one for one in result.proposals if one.counted], result.total_monthly_saving
    swaps = [one for one in counted if one.kind == "smaller-gpu"]
    sentences = []
    if at_stake := min(cash, sum(one.monthly_saving or 0 for one in swaps)):
        swapped = min(result.total_gpus_freed, sum(one.gpus_freed for one in swaps))
        sentences.append(
            f" Of that, {money(at_stake, result.currency)} depends on a benchmark, and comes from replacing "
            f"{gpus(swapped)} with cheaper ones."
        )
    if at_stake := min(cash, sum(one.monthly_saving or 0 for one in counted if one.kind == "elastic-share")):
        sentences.append(
            f" Of the saving, {money(at_stake, result.currency)} needs virtual GPUs, which are experimental."
        )
    if cash and (unpriced := sum(one.monthly_saving is None for one in counted)):
        sentences.append(f" The saving leaves out {count(unpriced, 'change')} on nodes with no price.")
    return "".join(sentences)


def saving(proposal: Proposal, currency: str) -> str:
    """The sentence that a pull request opens with."""
    title = proposal.title.rstrip(".")
    if proposal.monthly_saving:
        opening = f"Saves about {money(proposal.monthly_saving, currency)} a month"
    elif proposal.gpus_freed:
        cash = "at an unknown price" if proposal.monthly_saving is None else "and saves no cash"
        opening = f"Frees {gpus(proposal.gpus_freed)} {cash}"
    else:
        opening = "Saves no cash"
    kept = _kept(proposal.monthly_capacity_value, currency, "Also, " if proposal.monthly_saving else "")
    shared = bool(proposal.monthly_saving and proposal.together_with)
    share = f" That is its share, if applied with {listed(proposal.together_with)}." * shared
    return f"{opening}: {title[:1].lower()}{title[1:]}.{share}{kept}"


def _kept(value: float | None, currency: str, link: str) -> str:
    if not value:
        return ""
    sentence = f"{link}capacity worth {money(value, currency)} a month is freed, and stays paid for."
    return f" {sentence[0].upper()}{sentence[1:]}"


def gpus(amount: float) -> str:
    return count(round(amount, 0 if amount >= 100 else 1) or amount, "GPU")


def backtest(found: Backtest) -> str:
    delayed = (
        f"{count(found.delayed_pods, 'pod')} would have waited longer, by "
        f"{duration(found.extra_wait_seconds)} in all and {duration(found.longest_delay_seconds)} at most"
        if found.delayed_pods
        else "no extra waiting"
    )
    overruns = found.memory_overruns
    parts = [
        delayed,
        "memory not measured"
        if overruns is None
        else (count(overruns, "memory overrun") if overruns else "no memory overrun"),
        *[f"{count(found.never_placed_pods, 'pod')} never placed"] * bool(found.never_placed_pods),
        *[f"work interrupted {count(found.interrupted_pods, 'time')}"] * bool(found.interrupted_pods),
    ]
    replayed = f"{count(found.pods, 'pod')} over {count(round(found.days, 1), 'day')}"
    return " ".join([f"{replayed}: {'; '.join(parts)}.", *found.notes])


def relations(proposal: Proposal) -> str:
    together, overlaps = listed(proposal.together_with), listed(proposal.overlaps)
    sentences = [
        together and f"Apply it together with {together}.",
        overlaps and f"It overlaps {overlaps}, so the savings do not add up.",
        "" if proposal.counted else "The total leaves it out.",
    ]
    return " ".join(filter(None, sentences))


def basis(result: Proposals) -> str:
    sentences = [
        f"From the history of {words.window(result.start, result.end, result.time_zone)}.",
        "A month is 730 hours.",
        "Some prices are estimates." * result.estimated,
        f"Left out as dismissed, snoozed or applied: {len(result.set_aside):,}." * bool(result.set_aside),
        "gpuhour never applies a change.",
    ]
    return " ".join(filter(None, sentences))

"""`burst plan`: gather what the controller would see, and say what it would do. It only reads."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing

from gpuhour.burst.config import Config
from gpuhour.burst.manifests import C, Files, identity, read_files
from gpuhour.burst.planning.preview import Example, preview
from gpuhour.burst.planning.prices import ASSUMED_GB, DECLARED
from gpuhour.burst.planning.view import View
from gpuhour.burst.resources import resource_of
from gpuhour.burst.transfer import open_meter
from gpuhour.diagnosis.words import listed, number
from gpuhour.kube.client import KubeClient
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.policies import Policy
from gpuhour.model.burst.previews import PolicyPreview, Preview
from gpuhour.model.errors import BadInput, Unavailable, excerpt
from gpuhour.model.rates import check_ties
from gpuhour.model.report import Notice
from gpuhour.services.observing import look


def plan(
    paths: Sequence[str],
    connect: Callable[[], KubeClient],
    config: Config | None = None,
    only: str | None = None,
    example: Example | None = None,
    at: int | None = None,
) -> Preview:
    """Files that hold nodes stand for the cluster. Other files are laid over the live one."""
    files, notices = read_files(paths, int(time.time()) if at is None else at), list[Notice]()
    rates = files.rates or (config.read_rates() if config else [])
    check_ties(rates)
    measured: Mapping[str, float] = {}
    if (state := files.state) is None:
        if at is not None:
            raise BadInput(
                "--at is for a dump. Give a file with the cluster's nodes and pods, or leave it off."
            )
        with ExitStack() as stack:
            client = stack.enter_context(closing(_connected(connect)))
            state, refused = look(client)
            notices += (
                Notice("not-allowed", f"{one.resource.plural} may not be listed, so {one.without}.")
                for one in refused
            )
            files.resources = [
                one for kind in (Policy, Location, Machine) for one in _laid_over(client, kind, files)
            ]
            if config and config.prometheus:
                try:
                    measured = open_meter(config.prometheus, client, stack).measure(state)
                except Unavailable as error:
                    notices.append(Notice("not-measured", f"Transfer was not measured: {error}"))
    locations = {one.id: one for one in files.of_kind(Location) if not one.metadata.deletion_timestamp}
    view = View(
        state=state,
        policies=[one for one in files.of_kind(Policy) if not one.metadata.deletion_timestamp],
        locations=locations,
        machines=files.of_kind(Machine),
        set_aside={key: why for one in locations.values() for key, why in one.set_aside(state.at).items()},
        rates=rates,
        measured_transfer=measured,
    )
    found = tuple(preview(view, policy, example) for policy in _chosen(view.policies, only))
    return Preview(at=state.at, policies=found, warnings=(*notices, *_doubts(view, found)))


def _connected(connect: Callable[[], KubeClient]) -> KubeClient:
    try:
        return connect()
    except BadInput as error:
        problem = str(error).replace("`gpuhour demo`", "`gpuhour burst demo`")
        raise BadInput(
            f"{problem} To plan from files alone, add the output of "
            "`kubectl get nodes,pods,namespaces -A -o json`."
        ) from None


def _laid_over(client: KubeClient, kind: type[C], files: Files) -> list[C]:
    live: list[C] = []
    client.each(resource_of(kind), lambda item: live.append(kind.read(item)))
    return list({identity(one): one for one in (*live, *files.of_kind(kind))}.values())


def _chosen(policies: Sequence[Policy], only: str | None) -> list[Policy]:
    if not policies:
        raise BadInput("There is no GpuPolicy. Give its manifest as a file, or apply it to the cluster.")
    if not (found := [one for one in policies if only in (None, one.name)]):
        raise BadInput(
            f"--policy: there is no GpuPolicy {excerpt(only)}, only {listed(one.name for one in policies)}."
        )
    return sorted(found, key=lambda one: one.name)


def _doubts(view: View, found: Sequence[PolicyPreview]) -> Iterator[Notice]:
    chosen = [step.chosen for one in found for step in one.steps if step.chosen]
    if places := [one.offer.location for one in chosen if one.offer.price_source == "list"]:
        yield Notice(
            "list-price",
            f"The price in {listed(places)} is a dated list price of a US region. Others often cost more. "
            "Give pricePerHour in the BurstLocation, or a rate card.",
        )
    for where in dict.fromkeys(one.offer.location for one in chosen):
        for one in view.locations[where].status.conditions:
            if (one.type, one.status) == ("Ready", "False"):
                yield Notice("location-not-ready", f"A launch in {where} may fail. {one.message}")
    if any(one.transfer.basis == "assumed" for one in chosen):
        yield Notice(
            "assumed-transfer",
            f"Transfer is assumed to be {number(ASSUMED_GB)} GB for each GPU-hour. Declare it in "
            f"workloads.transferGbPerGpuHour or the pod annotation {DECLARED}, or let Prometheus measure it.",
        )
    if any(rate.currency != "USD" for rate in view.rates):
        yield Notice(
            "currency", "Rates that are not in US dollars are left out, since maxGpuHour is in dollars."
        )
    for policy in view.policies:
        unscoped = not any((policy.spec.workloads.namespace_selector or {}).values())
        if policy.spec.mode == "Automatic" and unscoped and any(one.policy == policy.name for one in found):
            yield Notice(
                "unscoped",
                f"{policy.name} is Automatic and has no workloads.namespaceSelector, so anyone who may "
                "create a pod can make it buy machines.",
            )

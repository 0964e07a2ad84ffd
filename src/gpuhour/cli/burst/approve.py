"""`burst approve` and `burst reject`."""

import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.model.errors import BadInput
from gpuhour.model.times import format_moment
from gpuhour.render.words import plural, printable

if TYPE_CHECKING:
    from gpuhour.model.burst.plans import Plan

PlanName = Annotated[str, typer.Argument(metavar="PLAN", help="As `gpuhour burst status` names it.")]


def approve(
    plan: PlanName,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Show a plan's location, node count and cost, and let the controller buy it. Exits 1 if you decline."""
    from gpuhour.burst import reviewing

    with reviewing.connected(kubeconfig, context) as (api, cluster):
        found, _ = reviewing.open_plan(api, plan, "Approve", datetime.now(UTC))
        user = reviewing.reviewer(api)
        _show(found, cluster)
        what = f"{plural(str(found.spec.nodes), 'node')} in {found.spec.location}"
        if not (yes or _agrees(f"Approve {what}, as {user}?")):
            console.say("Nothing was approved. The plan still waits.")
            raise typer.Exit(1)
        approval = reviewing.decide(api, found, "Approve", user, datetime.now(UTC))
    until = format_moment(approval.spec.expires_at)
    console.out(
        printable(f"Approved {what}. Nothing is launched under {approval.name} after {until}.") + "\n"
    )


def reject(
    plan: PlanName, kubeconfig: options.Kubeconfig = None, context: options.KubeContext = None
) -> None:
    """Refuse a plan, or stop what an approved one has not yet launched."""
    from gpuhour.burst import reviewing

    with reviewing.connected(kubeconfig, context) as (api, _):
        found, policy = reviewing.open_plan(api, plan, "Reject", datetime.now(UTC))
        reviewing.decide(api, found, "Reject", reviewing.reviewer(api), datetime.now(UTC))
    rest = plural(f"{policy.spec.timing.cooldown_seconds / 60:.0f}", "minute")
    console.out(f"Rejected {found.name}. Its workloads get no new plan for {rest}.\n")
    if found.status.machines:
        console.say("Machines that it has launched keep running. To drain one, delete its BurstMachine.")


def _show(plan: "Plan", context: str) -> None:
    from gpuhour.model.burst.overview import plan_row
    from gpuhour.render.burst.overview import plan_entry
    from gpuhour.render.page import Page
    from gpuhour.render.pages import render_page

    page = Page(f"A burst plan in {context}", [plan_entry(plan_row(plan))])
    console.out(render_page(page, "table", color=console.has_color()) + "\n")


def _agrees(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(100) if sys.stdin else b""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    if not answer:
        raise BadInput("No answer came, so nothing was approved. In a script, pass --yes.")
    return answer.strip().lower() in (b"y", b"yes")

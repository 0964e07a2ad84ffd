"""How the files beside this one were made, from a simulated cluster, by the gpuhour that wrote format 1.

They stand for what users have on their disks, so they are never made again. A later format gets a folder
of its own. Run as `python -m tests.release.format1.make`.
"""

import json
import shutil
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import msgspec

from gpuhour.model.alerts import Alert, Delivery
from gpuhour.model.burst.exchange import Decision, Push
from gpuhour.model.burst.plans import ApprovalSpec
from gpuhour.model.facts import Batch, Serving, Xids
from gpuhour.model.times import Span
from gpuhour.services import alerting, budgets, owners
from gpuhour.services import credentials as issuing
from gpuhour.sources.bundles.format import Bundle, encode
from gpuhour.store import alerts, burst, indexes
from tests.agent.scenes import MIDNIGHT, Scene
from tests.billed.helpers import bill
from tests.bills.builders import aws
from tests.builders import Books, dcgm, namespace, node, pod, run, seconds, series
from tests.burst.showing import records
from tests.proposals.support import context_of, use
from tests.release.stored import facts, figures, rows

HERE = Path(__file__).parent
CLUSTER, UID, HOURS = "simulated", "simulated-uid", 78
FAR = datetime(2199, 1, 1, tzinfo=UTC)
# Four cards billed at $12 an hour, and two on a rate card at $2 each. Pods hold one, two and one.
OBJECTS = (
    namespace("kube-system", uid=UID),
    namespace("ml", {"team": "search"}),
    node("n1", 4, labels={"gpuhour.io/pool": "cloud"}, provider_id="aws:///us-east-1a/i-0001"),
    node("n2", 2, labels={"gpuhour.io/pool": "owned"}),
    pod("lab", owner=("Notebook", "lab")),
    pod("api", 2, labels={"app": "api"}),
    pod("train", node="n2", namespace="vision"),
    pod("big", 4, node=None),
    {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "api", "namespace": "ml"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "api"}}},
    },
)
PLAN = records.plan(records.receipt(2, 4))


def observe(books):
    books.dump(*OBJECTS, PLAN, until=HOURS, cluster=CLUSTER)
    times = {"end": HOURS, "step": 150}
    books.metrics(
        dcgm(0, pod="lab", **times),
        *(dcgm(0.5, pod="api", gpu=card, **times) for card in (1, 2)),
        dcgm(500, name="DCGM_FI_DEV_FB_USED", pod="lab", **times),
        dcgm(79, name="DCGM_FI_DEV_XID_ERRORS", gpu=3, **times),
        series("vllm:generation_tokens_total", lambda hour: 3600 * hour, namespace="ml", pod="api", **times),
        cluster=CLUSTER,
    )


def command(books, *words):
    done = run(*words, "--data", books.data)
    assert done.returncode == 0, done.stderr
    return done.stdout


def decide(books):
    """A row in every table. Returns the secrets, which open nothing but these files."""
    command(books, "export", "--month", "2026-03", "--freeze", "--override")
    proposal = json.loads(command(books, "propose", "--format", "json"))["proposals"][0]
    command(books, "proposals", "approve", proposal["id"])
    context = context_of(books)
    with closing(issuing.open_database(context)) as database:
        secrets = {
            "token": issuing.create_token(database, "ada", name="script", role="admin")[1],
            "password": issuing.settle_password(database, "ada", None),
        }
        owners.set_owner(context, database, "ada", CLUSTER, "vision", "robotics")
        budgets.set_budget(
            database, "ada", kind="team", name="search", amount="1000", currency="USD", warn_percent=80
        )
        webhook = alerting.add_webhook(database, "ada", "chat", "json", "http://127.0.0.1:1/hook")
        push = msgspec.convert({"clusterUid": UID, "plans": [PLAN], "machines": [records.machine(2)]}, Push)
        spec = ApprovalSpec(
            plan="eu-1", plan_uid="uid-eu-1", policy_generation=1, location="aws/eu-central-1", nodes=1,
            by="ada", expires_at=FAR,
        )  # fmt: skip
        with database.writing() as connection:
            alerts.add_alert(connection, Alert(id="a1", at=seconds(1), kind="test", title="Test", text="Hi."))
            alerts.update(connection, Delivery(alert="a1", webhook=webhook.id, due=int(FAR.timestamp())))
            burst.keep(connection, burst.Heard(CLUSTER, seconds(HOURS), push))
            burst.add_decision(connection, CLUSTER, Decision(id="d1", spec=spec))
        issuing.admin_ticket(database)
    return secrets


def bundles():
    """What an agent makes of the two hours that follow the workspace's."""
    span = Span(seconds(HOURS), seconds(HOURS + 2))
    listed = [one | {"metadata": {"uid": one["metadata"]["name"]} | one["metadata"]} for one in OBJECTS]
    scene = Scene(span.start - MIDNIGHT, UID, CLUSTER).list(*listed).at(span.end - MIDNIGHT).cut()
    (watch,) = scene.bundles
    usage = use("api", 0.5, 500, gpu=1, start=HOURS, end=HOURS + 2)
    starts = usage.starts
    tokens = {
        "counted_start": starts + 0.0,
        "counted_end": starts + 300.0,
        "generation_tokens": starts * 0 + 300.0,
    }
    batch = Batch(
        source="prometheus",
        observed_at=span.end,
        span=span,
        cluster_uid=UID,
        usage=[usage],
        xids=[Xids(hosts="n1", card="GPU-n1-3", starts=starts, codes=starts * 0 + 79)],
        serving=[Serving(namespace="ml", pod="api", starts=starts, readings=tokens)],
    )
    return {"watch": watch, "usage": encode(Bundle(cluster=CLUSTER, covers="usage", batch=batch))}


def main():
    if (HERE / "recorded.json").exists():
        raise SystemExit("Format 1's files exist, and must stay as they are.")
    with tempfile.TemporaryDirectory() as folder:
        books = Books(Path(folder))
        observe(books)
        books.settings(idle_cost="separate")
        books.rates({"pool": "owned", "price_per_gpu_hour": 2})
        for price in ("11", "12"):  # the second restates the first
            bill(books, [aws(price, resource="i-0001", hour=hour) for hour in range(HOURS)])
        recorded = decide(books)
        with patch.object(indexes, "_FEWEST_FILES", 1):  # or an index would take twice the data
            assert context_of(books).workspace.index_files()
        recorded |= {"facts": facts(books.data), "rows": rows(books.data), "figures": figures(books.data)}
        command(books, "hub", "backup", HERE / "backup.zip")
        shutil.rmtree(books.data / "cache")
        shutil.make_archive(str(HERE / "workspace"), "zip", books.data)
    for name, content in bundles().items():
        (HERE / f"{name}.gpuhour").write_bytes(content)
    (HERE / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""`explain --live`: a scan into a workspace that is thrown away, so that asking changes no report."""

import tempfile
from dataclasses import replace

from gpuhour.model.explanation import Explanation
from gpuhour.model.times import HOUR
from gpuhour.services import reporting, scanning
from gpuhour.services.context import Context
from gpuhour.services.explaining import explain
from gpuhour.store.workspace import Change, Workspace


def explain_live(context: Context, request: scanning.Request, subject: str | None) -> Explanation:
    manifest = context.workspace.manifest()
    with tempfile.TemporaryDirectory(prefix="gpuhour-") as folder:
        passing = replace(context, workspace=Workspace(folder), scheduler=None)
        if manifest.rates and not manifest.simulated:
            passing.workspace.commit(Change(rates=manifest.rates))
        name = subject.strip().rpartition("/")[2] if subject else ""
        scanned = scanning.scan(passing, replace(request, also_pod=name), names=manifest)
        asked = reporting.Request(end=scanned.window.end, seconds=request.seconds or HOUR)
        return explain(passing, asked, subject, scanned.notices)

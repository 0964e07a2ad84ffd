"""The hub's work in the background that is not a refresh: alerts, measuring savings, and compaction."""

import logging
import time
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Request

from gpuhour.hub.results import Call, Refresh
from gpuhour.hub.results.schedule import Job
from gpuhour.hub.results.worker import Workers
from gpuhour.hub.state import Hub
from gpuhour.model.tracking import GPUHOUR
from gpuhour.proposals.verify import lifecycle
from gpuhour.services import alerting, compacting, tracking
from gpuhour.services.context import Context
from gpuhour.store import tracked
from gpuhour.store.manifest import Manifest
from gpuhour.store.pinned import Pinned
from gpuhour.store.workspace import Workspace

_ALERTS_EVERY_SECONDS = 10
_COMPACT_EVERY_SECONDS, _COMPACT_AFTER_SECONDS = 3600, 600  # the first figures come first


class Chores:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._workers, self._stopping = hub, Workers(), False
        self.alerts = Job("alerts", _ALERTS_EVERY_SECONDS, self._send)
        self.savings = Job("savings", hub.config.advice_every_seconds, self._measure)
        self.compaction = Job("compaction", _COMPACT_EVERY_SECONDS, self._compact, _COMPACT_AFTER_SECONDS)

    def start(self) -> None:
        self.alerts.start()
        self.savings.start()
        self.compaction.start()

    def stop(self) -> None:
        self._stopping = True
        self.alerts.stop()
        self.savings.stop()
        self.compaction.stop()
        self._workers.stop()
        self.alerts.join()
        self.savings.join()
        self.compaction.join()

    def states(self) -> list[Refresh]:
        return [self.compaction.state, self.savings.state, self.alerts.state]

    def _send(self) -> None:
        alerting.deliver(self._hub.database, stopping=lambda: self._stopping)

    def _measure(self) -> None:
        with self._hub.database.reading() as connection:
            stored = tracked.read(connection)
        if due := [one for one in stored if one.applied_at is not None and not lifecycle.is_final(one)]:
            awaited = any(one.verification is None for one in due)  # someone is waiting for a first figure
            context = self._hub.context
            workspace = Pinned(context.workspace.location)
            for _, outcome in self._workers.run(workspace, context.settings, [Call(_verify)], awaited):
                if outcome.error:
                    raise outcome.error

    def _compact(self) -> None:
        context = self._hub.context
        workspace = Pinned(context.workspace.location)
        if workspace.manifest() != Manifest():
            for _, outcome in self._workers.run(workspace, context.settings, [Call(_compact)]):
                if outcome.error:
                    raise outcome.error


def _compact(context: Context) -> None:
    latest = replace(context, workspace=Workspace(context.workspace.location))
    for notice in compacting.compact(latest, GPUHOUR).warnings:
        logging.getLogger(__name__).warning("%s", notice.message)


def _verify(context: Context) -> None:
    tracking.verify(context, int(time.time()))


def _chores_of(request: Request) -> Chores:
    chores: Chores = request.app.state.chores
    return chores


TheChores = Annotated[Chores, Depends(_chores_of)]

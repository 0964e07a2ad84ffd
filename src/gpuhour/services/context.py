"""What every use case works with: a workspace, its settings, and someone to tell of progress."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.settings import Settings
from gpuhour.model.times import parse_zone
from gpuhour.services.progress import Progress
from gpuhour.store.workspace import SETTINGS_FILE, Workspace

if TYPE_CHECKING:
    from gpuhour.store.scheduler import Scheduler


@dataclass(frozen=True)
class Context:
    workspace: Workspace
    settings: Settings
    progress: Progress = field(default_factory=Progress)
    scheduler: "Scheduler | None" = None  # without one, all is worked out here


def data_home(name: str) -> str:
    return str(Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / name)


def data_location(data: str | None) -> str:
    return data or os.environ.get("GPUHOUR_DATA") or data_home("gpuhour")


def open_context(
    data: str | None,
    config: str | None = None,
    progress: Progress | None = None,
    *,
    time_zone: str | None = None,
    currency: str | None = None,
) -> Context:
    workspace = Workspace(data_location(data))
    settings = _settings(workspace, config or os.environ.get("GPUHOUR_CONFIG"))
    return shown_in(Context(workspace, settings, progress or Progress()), time_zone, currency)


def shown_in(context: Context, time_zone: str | None, currency: str | None) -> Context:
    settings = context.settings
    currency = currency or settings.currency
    settings = replace(
        settings, time_zone=time_zone or settings.time_zone, currency=currency and currency.upper()
    )
    parse_zone(settings.time_zone)
    if settings.currency and not re.fullmatch("[A-Z]{3}", settings.currency):
        raise BadInput(f"{excerpt(settings.currency)} is not a currency code such as USD or EUR.")
    return replace(context, settings=settings)


def _settings(workspace: Workspace, config: str | None) -> Settings:
    stored = None if config else workspace.settings_file()
    if not (config or stored):
        return Settings()
    from gpuhour.sources.files.content import Content, read_content
    from gpuhour.sources.settings import read_settings

    return read_settings(
        read_content(config) if config else Content(f"{workspace.location}/{SETTINGS_FILE}", stored or b"")
    )


def check_cluster_name(name: str | None) -> None:
    if name is not None and not (name.strip() == name and 0 < len(name) <= 253 and name.isprintable()):
        raise BadInput(
            f"--cluster: {excerpt(name)} must be 1 to 253 printable characters, with no outer spaces."
        )

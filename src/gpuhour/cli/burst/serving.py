"""What burst's long-running commands have in common."""

from typing import Annotated

from gpuhour.cli import serving
from gpuhour.cli.options import flag

ConfigFile = Annotated[str, flag("--burst-config", "FILE", "Its namespace, network, rates and alerts.")]


def require_extra(*modules: str) -> None:
    serving.require_extra("Burst", "burst", *modules)

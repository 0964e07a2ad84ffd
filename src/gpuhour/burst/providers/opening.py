"""The provider of a location. Opening one calls nobody."""

import logging
import re
from collections.abc import Mapping

from gpuhour.burst.providers.base import Provider
from gpuhour.burst.providers.keys import Keys, https_address
from gpuhour.model.burst.locations import Location
from gpuhour.model.errors import BadInput, MissingExtra, excerpt


def open_provider(location: Location, credentials: Mapping[str, str], owner: str) -> Provider:
    """`credentials` are the decoded keys of the location's Secret, and `owner` is the cluster's UID."""
    try:
        return _open(location, credentials, owner)
    except ModuleNotFoundError:
        raise MissingExtra.of(location.id, "burst") from None


def _open(location: Location, credentials: Mapping[str, str], owner: str) -> Provider:
    spec = location.spec
    if spec.provider == "onprem":
        from gpuhour.burst.providers.ssh import Servers

        return Servers(location, credentials, owner)
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,40}[a-z0-9]", spec.region):
        raise BadInput(f"{excerpt(spec.region)} is not a region's name, such as eu-central-1 or westeurope.")
    if spec.endpoint:
        https_address(spec.endpoint, f"The endpoint of {location.id}")
    # At lower levels the SDKs log whole requests, which hold a machine's keys.
    for name in ("botocore", "google", "azure", "msal"):
        logging.getLogger(name).setLevel(logging.ERROR)
    keys = Keys(location, credentials)
    if spec.provider == "aws" and spec.aws:
        from gpuhour.burst.providers.aws.machines import Ec2

        return Ec2(location, spec.aws, keys, owner)
    if spec.provider == "gcp" and spec.gcp:
        from gpuhour.burst.providers.google.machines import ComputeEngine

        return ComputeEngine(location, spec.gcp, keys, owner)
    if spec.provider == "azure" and spec.azure:
        from gpuhour.burst.providers.azure.machines import VirtualMachines

        return VirtualMachines(location, spec.azure, keys, owner)
    raise BadInput(f"The BurstLocation {location.name} needs spec.{spec.provider}.")

"""A provider for each location, opened anew when the location or its Secret changes."""

import base64
from collections.abc import Callable, Mapping

from gpuhour.burst.providers.base import Provider
from gpuhour.kube.resource import SECRETS
from gpuhour.kube.write import Api
from gpuhour.model.burst.locations import Location
from gpuhour.model.errors import BadInput

Opener = Callable[[Location, Mapping[str, str], str], Provider]


class Providers:
    def __init__(self, api: Api, namespace: str, owner: str, opener: Opener) -> None:
        self._api, self._namespace, self._owner, self._opener = api, namespace, owner, opener
        self._open: dict[str, tuple[object, Provider]] = {}

    def __call__(self, location: Location) -> Provider:
        name, held = location.spec.credentials_secret, self._open.get(location.id)
        secret = self._api.get(SECRETS, name, self._namespace) if name else {}
        if secret is None:
            if held and location.metadata.deletion_timestamp:
                return held[1]  # deleted together, and its machines must still be taken away
            raise BadInput(f"The Secret {name} of {location.id} is not in the namespace {self._namespace}.")
        data = secret.get("data") or {}
        if held is None or held[0] != (location.spec, data):
            decoded = {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
            held = self._open[location.id] = (
                (location.spec, data),
                self._opener(location, decoded, self._owner),
            )
        return held[1]

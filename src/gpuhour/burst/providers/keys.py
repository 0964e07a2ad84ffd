"""A location's Secret: the only source of a cloud's credentials."""

from collections.abc import Callable, Mapping
from pathlib import Path

from gpuhour.model.burst.locations import Location
from gpuhour.model.errors import BadInput
from gpuhour.services.posting import parse_url

TOKENS = Path("/var/run/secrets")


class Keys:
    def __init__(self, location: Location, values: Mapping[str, str]) -> None:
        self._location = location
        # A value made with `echo` or from a file ends in a newline.
        self._values = {key: value.strip() for key, value in values.items()}
        self.hidden: dict[str, str] = {}  # what no message may repeat

    def get(self, key: str) -> str:
        return self._values.get(key, "")

    def secret(self, key: str) -> str:
        self.hidden[key] = self.get(key)
        return self.get(key)

    def choose(self, *ways: tuple[str, ...]) -> tuple[str, ...]:
        """The one way to sign in whose keys are all there."""
        whole = [way for way in ways if all(map(self.get, way))]
        if len(whole) != 1:
            either = "; or ".join(", ".join(way) for way in ways)
            raise self.wrong(f"needs exactly one of these sets of keys: {either}")
        return whole[0]

    def token_endpoint(self) -> str:
        address = self.get("token-endpoint")
        return address and https_address(address, f"The token-endpoint of {self._location.id}")

    def token(self) -> Callable[[], str]:
        """For workload identity. The kubelet renews the file, so each sign-in reads it anew."""
        path = Path(self.get("token-file"))
        # Else whoever writes a Secret could have any file sent out, such as our token for the API server.
        if TOKENS not in path.parents or {"..", "kubernetes.io"} & set(path.parts):
            raise self.wrong(f"needs a token-file under {TOKENS}, other than the API server's own token")

        def read() -> str:
            try:
                self.hidden["token"] = path.read_text().strip()
            except (OSError, ValueError):
                raise self.wrong("names a token-file that the controller's pod cannot read") from None
            return self.hidden["token"]

        read()
        return read

    def wrong(self, problem: str) -> BadInput:
        if name := self._location.spec.credentials_secret:
            return BadInput(f"The Secret {name} of {self._location.id} {problem}.")
        return BadInput(f"Set credentialsSecret on {self._location.id}. That Secret {problem}.")


def https_address(text: str, what: str) -> str:
    """Stricter than `check_url`, as a Secret names it: no plain HTTP at all, and no metadata address."""
    try:
        url = parse_url(text)
    except BadInput:
        url = None
    if url is None or url.scheme != "https" or url.query or url.fragment:
        raise BadInput(f"{what} must be a server's https:// address, with no password or query.")
    return text.rstrip("/")

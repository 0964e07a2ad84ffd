"""Errors whose message is meant for a person: what went wrong, where, and the cure."""

import errno
import shlex
import sys
from importlib.util import find_spec

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class GpuhourError(Exception):
    """Shown as one message with no traceback. The workspace is still whole."""


class BadInput(GpuhourError):
    """Correct the file, flag or setting that the message names."""


class MissingExtra(BadInput):
    """Run the command that the message gives."""

    @classmethod
    def of(cls, feature: str, extra: str) -> "MissingExtra":
        # gpuhour is on no index. Only this Python's installer finds it installed, and adds the rest.
        python = shlex.quote(sys.executable)
        install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
        return cls(f"{feature} needs the {extra} extra. Run `{install} 'gpuhour[{extra}]'`.")


class AccessRefused(GpuhourError):
    """Grant the permission, or supply the credential, that the message names."""


class Unavailable(GpuhourError):
    """Try again once the server or disk that the message names works."""


class Damaged(Unavailable):
    """Stored data is not as it was written. `doctor` names the repair."""

    @property
    def fault(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return f"{self.fault} `gpuhour doctor --stored` says how to repair it."


class TooNew(Unavailable):
    """Upgrade gpuhour. What a newer one stored is left as it is."""


def excerpt(value: object, limit: int = 60) -> str:
    """Quote outside text for a message: short, on one line, with no control characters."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")

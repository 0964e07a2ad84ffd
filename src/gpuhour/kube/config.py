"""Finding the cluster and credentials in a kubeconfig, by kubectl's rules."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gpuhour.model.errors import BadInput

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Target:
    """A context's `cluster` and `user` entries, with their file paths made absolute."""

    context: str
    cluster: dict[str, Any]
    user: dict[str, Any]


def _paths(listed: str | None) -> list[Path]:
    return [Path(part).expanduser() for part in (listed or "~/.kube/config").split(os.pathsep) if part]


def has_kubeconfig() -> bool:
    return any(path.exists() for path in _paths(os.environ.get("KUBECONFIG")))


def load_target(kubeconfig: str | None, context: str | None) -> Target:
    listed = kubeconfig or os.environ.get("KUBECONFIG")
    paths = _paths(listed)
    present = [path for path in paths if path.exists()]
    if not present:
        if (
            not (listed or context)
            and os.environ.get("KUBERNETES_SERVICE_HOST")
            and _SERVICE_ACCOUNT.exists()
        ):
            return _in_cluster()
        raise BadInput(
            f"No kubeconfig at {', '.join(map(str, paths))}. Name one with --kubeconfig or KUBECONFIG, "
            "or try `gpuhour demo`, which needs no cluster."
        )
    entries: dict[str, dict[str, dict[str, Any]]] = {"cluster": {}, "user": {}, "context": {}}
    for path in present:
        context = _merge(path, entries, context)
    where = ", ".join(map(str, present))
    if context not in entries["context"]:
        problem = f"no context {context!r}" if context else "no current context"
        raise BadInput(
            f"{where}: {problem}. --context takes: {', '.join(entries['context']) or 'none found'}."
        )
    assert context is not None
    chosen = entries["context"][context]
    cluster = entries["cluster"].get(str(chosen.get("cluster")), {})
    if not cluster.get("server"):
        raise BadInput(f"{where}: context {context!r} names no cluster with a server.")
    if chosen.get("user") and str(chosen["user"]) not in entries["user"]:
        raise BadInput(f"{where}: context {context!r} names the user {chosen['user']!r}, who is not defined.")
    return Target(context, cluster, entries["user"].get(str(chosen.get("user")), {}))


def _merge(path: Path, entries: dict[str, dict[str, dict[str, Any]]], context: str | None) -> str | None:
    """Add one file's entries; the first file to define a name, or a current context, wins."""
    try:
        config = yaml.safe_load(path.read_bytes()) or {}
        for kind, named in entries.items():
            for entry in config.get(kind + "s") or ():
                named.setdefault(str(entry["name"]), _absolute(dict(entry.get(kind) or {}), path.parent))
        return context or str(config.get("current-context") or "") or None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from error
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        # The parser's own message would quote the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise BadInput(f"{path}{place}: not a kubeconfig. Check it with `kubectl config view`.") from None


def _absolute(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    for name in _PATH_FIELDS:
        if entry.get(name):
            entry[name] = str(folder.resolve() / entry[name])
    command = (entry.get("exec") or {}).get("command", "")
    if os.sep in command:
        entry["exec"] = {**entry["exec"], "command": str(folder.resolve() / command)}
    return entry


def _in_cluster() -> Target:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(_SERVICE_ACCOUNT / "ca.crt")}
    return Target("in-cluster", cluster, {"tokenFile": str(_SERVICE_ACCOUNT / "token")})

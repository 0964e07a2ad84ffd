"""The two programs that kubectl looks for on the PATH: `kubectl gpuhour`, and its completion."""

import sys

from gpuhour import cli

_CLUSTER_FLAGS = ("--context", "--kubeconfig")


def main() -> None:
    cli.main(cluster_flags_last(sys.argv[1:]), "kubectl gpuhour")


def complete() -> None:
    cli.main(["__complete", *sys.argv[1:]])


def cluster_flags_last(words: list[str]) -> list[str]:
    """kubectl's users put these before the command too. One that reads no cluster still refuses them."""
    count = 0
    while count < len(words) and words[count].partition("=")[0] in _CLUSTER_FLAGS:
        count += 1 if "=" in words[count] else 2
    end = words.index("--", count) if "--" in words[count:] else len(words)
    return [*words[count:end], *words[:count], *words[end:]]

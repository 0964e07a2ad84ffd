"""Flags that several commands share."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Option


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    html = "html"


class CheckFormat(StrEnum):
    table = "table"
    json = "json"


def flag(name: str, metavar: str, help: str) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False)


Data = Annotated[
    str | None,
    flag(
        "--data",
        "DIR",
        "The workspace, a folder or s3:// prefix. Else GPUHOUR_DATA, or ~/.local/share/gpuhour.",
    ),
]
Config = Annotated[
    str | None, flag("--config", "FILE", "Settings. Else GPUHOUR_CONFIG, or gpuhour.yaml in the workspace.")
]
Hub = Annotated[
    str | None, flag("--hub", "URL", "Ask this hub, with the token in GPUHOUR_TOKEN. Else GPUHOUR_HUB.")
]
Scheduler = Annotated[
    str | None,
    flag("--scheduler", "ADDRESS", "Do the heavy work on this Dask cluster. Else GPUHOUR_SCHEDULER."),
]
By = Annotated[
    list[str] | None,
    flag(
        "--by",
        "A,B",
        "Group by cluster, pool, node, gpu_model, team, namespace, workload, pod, class, queue, environment, "
        "label:KEY, hour, day or month. Without it: by pool, by team and by day.",
    ),
]
From = Annotated[str | None, flag("--from", "TIME", "RFC 3339, or a date. Default: the first observed.")]
To = Annotated[str | None, flag("--to", "TIME", "Exclusive. Default: the last observed.")]
Output = Annotated[Format, Option("--format", case_sensitive=False, help="How to write the report.")]
TimeZone = Annotated[str | None, flag("--time-zone", "ZONE", "Where days and months begin. Default: UTC.")]
Currency = Annotated[str | None, flag("--currency", "CODE", "Count only prices in this currency.")]

Kubeconfig = Annotated[str | None, flag("--kubeconfig", "FILE", "Else KUBECONFIG, or ~/.kube/config.")]
KubeContext = Annotated[
    str | None, flag("--context", "NAME", "The kubeconfig context. Default: the current one.")
]
LiveCluster = Annotated[
    str | None, flag("--cluster", "NAME", "Its name in the workspace. Default: the context's.")
]
History = Annotated[str, Option("--window", metavar="DURATION", help="How far back to go.")]
PrometheusUrl = Annotated[
    str | None,
    flag("--prometheus", "URL", "The part before /api/v1, or `none`. Default: find it in the cluster."),
]
TokenFile = Annotated[
    str | None, flag("--prometheus-token-file", "FILE", "A bearer token. Else GPUHOUR_PROMETHEUS_TOKEN.")
]
CaFile = Annotated[str | None, flag("--prometheus-ca", "FILE", "The CA that signed its certificate.")]
Tenant = Annotated[
    str | None, flag("--prometheus-tenant", "ID", "Sent as X-Scope-OrgID, for Mimir and Cortex.")
]
Headers = Annotated[
    list[str] | None, flag("--prometheus-header", "'NAME: VALUE'", "Any other header. Repeatable.")
]
Auth = Annotated[
    str,
    Option(
        "--prometheus-auth",
        metavar="METHOD",
        help="sigv4, google, azure, kube (your cluster token) or none; auto tells the clouds from the URL.",
    ),
]
Filters = Annotated[
    list[str] | None,
    flag(
        "--prometheus-filter",
        "LABEL=VALUE",
        "Picks this cluster's series out of several clusters'. Repeatable.",
    ),
]

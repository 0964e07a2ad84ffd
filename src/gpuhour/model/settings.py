"""What `gpuhour.yaml` can set (docs/settings.md)."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gpuhour.model.classes import ClassPolicy, WorkClass
from gpuhour.model.proposals import Terms

Reading = Literal[
    "engine", "gpu_util", "memory_used", "memory_free", "memory_reserved", "memory_total", "power"
]
IdlePolicy = Literal["separate", "pool-owner", "by-use"]


@dataclass(frozen=True)
class MetricRule:
    """A metric times `scale` is a reading: a ratio from 0 to 1, MiB or watts."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    reading: Reading
    scale: float = 1


@dataclass(frozen=True)
class Settings:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    team_labels: tuple[str, ...] = ("team",)
    namespace_teams: dict[str, str] = field(default_factory=dict)
    environment_labels: tuple[str, ...] = ("environment", "env")
    namespace_environments: dict[str, str] = field(default_factory=dict)
    non_production: tuple[str, ...] = (
        "dev", "development", "test", "testing", "qa", "uat", "stage", "staging", "preprod", "sandbox",
        "nonprod", "non-prod", "non-production",
    )  # fmt: skip
    pool_labels: tuple[str, ...] = ()
    resources: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, MetricRule] = field(default_factory=dict)
    cost_split: Literal["cards", "aws-weights"] = "cards"
    idle_cost: IdlePolicy = "separate"
    pool_owners: dict[str, str] = field(default_factory=dict)
    workload_classes: dict[str, WorkClass] = field(default_factory=dict)
    classes: dict[WorkClass, ClassPolicy] = field(default_factory=dict)
    pool_terms: dict[str, Terms] = field(default_factory=dict)
    warm_nodes: dict[str, int] = field(default_factory=dict)
    dormant_after: str = "4h"
    working_days: str = "Mon-Fri"
    working_hours: str = "08:00-19:00"
    team_time_zones: dict[str, str] = field(default_factory=dict)
    keep_months: int | None = None
    time_zone: str = "UTC"
    currency: str | None = None
    exchange_rates: dict[str, float | dict[str, float]] = field(default_factory=dict)

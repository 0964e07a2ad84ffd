"""Conditions, which are also the controller's timers: they outlast a restart."""

from datetime import UTC, datetime

from gpuhour.model.burst.meta import Condition, find

Conditions = tuple[Condition, ...]
_LONGEST = 2000


def moment(seconds: float) -> datetime:
    """In whole seconds, as Kubernetes writes times."""
    return datetime.fromtimestamp(int(seconds), UTC)


def age(then: datetime | None, now: float) -> float:
    return now - then.timestamp() if then else 0


def holds(conditions: Conditions, type: str) -> bool:
    return any(one.type == type and one.status == "True" for one in conditions)


def lasted(conditions: Conditions, type: str, status: bool, seconds: float, now: float) -> bool:
    found = find(conditions, type)
    return bool(found and found.status == str(status) and age(found.last_transition_time, now) >= seconds)


def put(conditions: Conditions, type: str, status: bool, reason: str, message: str, now: float) -> Conditions:
    old = find(conditions, type)
    new = Condition(
        type=type,
        status="True" if status else "False",
        reason=reason,
        message=message[:_LONGEST],
        last_transition_time=old.last_transition_time if old and old.status == str(status) else moment(now),
    )
    return tuple(new if one is old else one for one in conditions) if old else (*conditions, new)


def without(conditions: Conditions, *types: str) -> Conditions:
    return tuple(one for one in conditions if one.type not in types)

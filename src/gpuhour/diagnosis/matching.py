"""Selectors and taints against the labels of a flavor, a NodePool, a pod or a namespace.

These read raw bodies, with Karpenter's Gte and Lte, and an unknown operator allows nothing. A pod's own
terms are typed, and model/selectors.py lets an unknown operator pass, for the engine to report as unmodelled.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from gpuhour.diagnosis.bodies import Json, field, mapping, mappings, text, texts, whole, words
from gpuhour.model.facts import Pod
from gpuhour.model.names import Labels, plain
from gpuhour.model.scheduling import REQUIRED
from gpuhour.model.selectors import Match


def allows(expression: Json, value: str | None) -> bool:
    """`value` is None for a label that is absent."""
    operator, values = text(expression.get("operator")), words(expression.get("values"))
    if operator in ("In", "NotIn", "Exists", "DoesNotExist"):
        return Match("", operator, tuple(values)).accepts(value)
    number, bound = whole(value), whole(values[0]) if values else None
    if number is None or bound is None:
        return False
    outcomes = {"Gt": number > bound, "Gte": number >= bound, "Lt": number < bound, "Lte": number <= bound}
    return outcomes.get(operator, False)


def equalities(labels: Mapping[str, str]) -> list[Json]:
    return [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]


def expressions(selector: Any) -> list[Json]:
    found = mapping(selector)
    return equalities(texts(found.get("matchLabels"))) + mappings(found.get("matchExpressions"))


def unmet(wanted: Iterable[Json], labels: Labels) -> Json | None:
    return next(
        (one for one in wanted if not allows(one, labels.values.get(plain(text(one.get("key")))))), None
    )


def spelled(expression: Json) -> str:
    key, operator, values = (
        text(expression.get("key")),
        expression.get("operator"),
        words(expression.get("values")),
    )
    if operator == "In" and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {text(operator)}" + (f" ({', '.join(values)})" if values else "")


def node_terms(pod: Pod) -> list[list[Json]]:
    """What it asks of a node's labels: all the expressions of any one term."""
    always = equalities(texts(pod.scheduling.get("nodeSelector")))
    terms = mappings(field(pod.scheduling, f"affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms"))
    return [always + mappings(term.get("matchExpressions")) for term in terms] or [always]


def untolerated(taints: Any, tolerations: Any) -> str:
    """The first taint that keeps it off, as key=value:Effect."""
    for taint in mappings(taints):
        key, value, effect = (text(taint.get(name)) for name in ("key", "value", "effect"))
        if effect != "PreferNoSchedule" and not any(
            text(one.get("effect")) in ("", effect)
            and text(one.get("key")) in ("", key)
            and (one.get("operator") == "Exists" or text(one.get("value")) == value)
            for one in mappings(tolerations)
        ):
            return f"{key}={value}:{effect}" if value else f"{key}:{effect}"
    return ""

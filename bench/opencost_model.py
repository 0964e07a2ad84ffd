"""A model of OpenCost, from reading its source: its GPU queries, and its arithmetic (docs/opencost.md)."""

import json
import ssl
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx2

from gpuhour.model.times import DAY, HOUR

AT_ONCE = 5
_NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would count against it
_POD, _NODE = "container, pod, namespace, uid", "node, provider_id, cluster_id"
_HELD = 'container!="", container!="POD", node!=""'
_ENGINE = 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{container!=""}'
_SHARED = f'kube_pod_container_resource_requests{{{_HELD}, unit="integer"}}'
_IDENTITY = 'DCGM_FI_DEV_DEC_UTIL{container!=""}'
# Its ninth is sent only when `held` returns nothing.
QUERIES = {
    "running": "avg(kube_pod_container_status_running != 0) by (pod, namespace, uid, cluster_id)[WINDOW:5m]",
    "held": f"avg(avg_over_time(container_gpu_allocation{{{_HELD}}}[WINDOW])) by ({_POD}, node, cluster_id)",
    "used": f"avg(avg_over_time({_ENGINE}[WINDOW])) by ({_POD}, cluster_id)",
    "peak": f"max(max_over_time({_ENGINE}[WINDOW])) by ({_POD}, cluster_id)",
    "shared": f"avg(avg_over_time({_SHARED}[WINDOW])) by ({_POD}, node, resource, cluster_id)",
    "identity": f"avg(avg_over_time({_IDENTITY}[WINDOW])) by ({_POD}, device, modelName, UUID, cluster_id)",
    "price": f"avg(avg_over_time(node_gpu_hourly_cost[WINDOW])) by ({_NODE}, instance_type)",
    "count": f"avg(avg_over_time(node_gpu_count[WINDOW])) by ({_NODE})",
}


@dataclass
class Node:
    cost: float = 0
    held_cost: float = 0
    held_hours: float = 0
    used_hours: float | None = None

    @property
    def idle_cost(self):
        return max(0, self.cost - self.held_cost)

    @property
    def efficiency(self):
        if not self.held_hours or self.used_hours is None:
            return 0
        return self.used_hours / self.held_hours or 1


def ask(url, window):
    """A day at a time. Returns each day's hours and its replies, unparsed: only this much is timed."""
    days = []
    with (
        httpx2.Client(base_url=url, timeout=600, trust_env=False, verify=_NO_ROOTS) as http,
        ThreadPoolExecutor(AT_ONCE) as pool,
    ):

        def send(query, at):
            return http.get("/api/v1/query", params={"query": query, "time": at}).raise_for_status().content

        for start in range(window.start, window.end, DAY):
            seconds = min(DAY, window.end - start)
            sent = {
                name: pool.submit(send, query.replace("WINDOW", f"{seconds}s"), start + seconds)
                for name, query in QUERIES.items()
            }
            days.append((seconds / HOUR, {name: reply.result() for name, reply in sent.items()}))
    return days


def by_node(days):
    nodes = defaultdict(Node)
    for hours, replies in days:
        found = {name: json.loads(reply)["data"]["result"] for name, reply in replies.items()}
        price, count = (_values(found[name], "node") for name in ("price", "count"))
        used = _values(found["used"], "pod")
        lived = {
            one["metric"]["pod"]: max(300, one["values"][-1][0] - one["values"][0][0]) / HOUR
            for one in found["running"]
        }
        for name, cards in count.items():
            nodes[name].cost += cards * price[name] * hours
        for one in found["held"]:
            pod, name = one["metric"]["pod"], one["metric"]["node"]
            node, held = nodes[name], float(one["value"][1]) * lived.get(pod, 0)
            node.held_hours += held
            node.held_cost += held * price[name]
            if pod in used:
                node.used_hours = (node.used_hours or 0) + used[pod] * lived.get(pod, 0)
    return nodes


def _values(vector, label):
    return {one["metric"][label]: float(one["value"][1]) for one in vector}

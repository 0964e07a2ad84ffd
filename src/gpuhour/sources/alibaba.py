"""The Alibaba 2023 GPU trace (Weng et al., USENIX ATC 2023).

Its pods name no node, so the cluster is one pool: identical machines form one node fact, and the
ledger spreads each pod over them all. Its times are seconds from the start, placed here at EPOCH.
"""

from collections import Counter

from gpuhour.model import demand
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.facts import ANY_NODE, Batch, Container, Node, Pod
from gpuhour.model.packing import ListedNode, ListedPod
from gpuhour.model.times import LATEST, LONGEST_WINDOW, Span
from gpuhour.sources.files.content import Content
from gpuhour.sources.files.tables import Record, find_table

EPOCH = 1672531200  # 2023-01-01
POOL = "alibaba-2023"
_NODE_COLUMNS = {"sn", "cpu_milli", "memory_mib", "gpu", "model"}
_POD_COLUMNS = {"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"}
_TIME_COLUMNS = ("creation_time", "deletion_time", "scheduled_time")
_MODEL_LABEL = "alibabacloud.com/gpu-card-model"
_COUNT, _MILLI = "alibabacloud.com/gpu-count", "alibabacloud.com/gpu-milli"


def read_trace(content: Content) -> Batch | None:
    """None when the file is neither of the trace's two lists."""
    table = find_table(content, lambda names: set(names) >= _NODE_COLUMNS or set(names) >= _POD_COLUMNS)
    if table is None:
        return None
    if not table.rows:
        raise BadInput(f"{content.name} has a header and no rows.")
    _check_unique(table.rows, "sn" if "sn" in table.columns else "name")
    if "sn" in table.columns:
        return _nodes(table.rows)
    if missing := [name for name in _TIME_COLUMNS if name not in table.columns]:
        raise BadInput(
            f"{content.name} lacks {', '.join(missing)}, so its pods hold no hours. Import a pod list that "
            "has times, such as openb_pod_list_default.csv."
        )
    pods = [_pod(row) for row in table.rows]
    span = Span(EPOCH, max(pod.last_seen for pod in pods))
    pods = [pod for pod in pods if pod.demand]
    return Batch(source="trace", observed_at=span.end, span=span, complete=[span], lists=("pods",), pods=pods)


def read_node_list(content: Content) -> list[ListedNode]:
    """Each machine by itself, with or without GPUs."""
    rows = _list(content, "node", _NODE_COLUMNS, _POD_COLUMNS)
    _check_unique(rows, "sn")
    if any(row.text("model") for row in rows):
        _check_models(rows)
    nodes = [
        ListedNode(
            _name(row, "sn", "node"), *_cpu_and_memory(row), _whole(row, "gpu", 1024), row.text("model")
        )
        for row in rows
    ]
    if not any(node.cards for node in nodes):
        raise BadInput(
            f"{content.name}: no node has a GPU, so there is nothing to pack. Check the gpu column."
        )
    return nodes


def read_pod_list(content: Content) -> list[ListedPod]:
    """In file order. Times and phases are not read, and a name may repeat."""
    rows = _list(content, "pod", _POD_COLUMNS, _NODE_COLUMNS)
    return [
        ListedPod(_name(row, "name", "pod"), *_cpu_and_memory(row), *_share(row), _spec(row)) for row in rows
    ]


def _list(content: Content, kind: str, columns: set[str], others: set[str]) -> list[Record]:
    table = find_table(content, lambda names: set(names) >= columns)
    if table is None:
        near = find_table(content, lambda names: len(columns.intersection(names)) > 1)
        if near and set(near.columns) >= others:
            raise BadInput(f"{content.name} is not a {kind} list. Are --nodes and --pods swapped?")
        if not content.is_workbook:
            _ = content.text  # raises when it is not text
        missing = ", ".join(sorted(columns.difference(near.columns if near else ())))
        raise BadInput(f"{content.name} lacks {missing}, which the header of a {kind} list must name.")
    if not table.rows:
        raise BadInput(f"{content.name} has a header and no rows.")
    return table.rows


def _name(row: Record, column: str, kind: str) -> str:
    if not (name := row.text(column)):
        raise BadInput(f"{row.where}: the {kind} has no name.")
    return name


def _cpu_and_memory(row: Record) -> tuple[int, int]:
    return _whole(row, "cpu_milli"), _whole(row, "memory_mib")


def _share(row: Record) -> tuple[int, int]:
    cards = _whole(row, "num_gpu", 1024)
    milli = _whole(row, "gpu_milli", 1000) if cards or row.text("gpu_milli") else 0
    if cards and not milli:
        raise BadInput(f"{row.where}: num_gpu is {cards} but gpu_milli is 0. Write 1000 for whole GPUs.")
    return cards, milli if cards else 0


def _spec(row: Record) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, row.text("gpu_spec").split("|"))))


def _check_models(rows: list[Record]) -> None:
    for row in rows:
        if not row.text("model") and _whole(row, "gpu"):
            raise BadInput(f"{row.where}: GPUs have no model. Name it, or remove the row if it is a total.")


def _check_unique(rows: list[Record], column: str) -> None:
    seen: dict[str, Record] = {}
    for row in rows:
        if (name := row.text(column)) and seen.setdefault(name, row) is not row:
            raise row.error(column, f"is also at {seen[name].where}, and would count twice. Remove one.")


def _whole(row: Record, column: str, most: int = 10**9) -> int:
    number = row.number(column)
    if number is None or not 0 <= number <= most or number % 1:
        cure = "Was the file cut short?" if number is None else f"It is {excerpt(row.text(column))}."
        raise BadInput(f"{row.where}: {column} must be a whole number from 0 to {most:,}. {cure}")
    return int(number)


def _host(cpu_milli: int, memory_mib: int) -> dict[str, float]:
    return {"cpu": cpu_milli / 1000, "memory": memory_mib * 2**20}


def _nodes(rows: list[Record]) -> Batch:
    _check_models(rows)
    shapes = Counter((row.text("model"), _whole(row, "gpu", 1024), *_cpu_and_memory(row)) for row in rows)
    nodes = []
    for (model, cards, cpu_milli, memory_mib), machines in shapes.items():
        capacity = {**_host(cpu_milli, memory_mib), _COUNT: cards, _MILLI: 1000 * cards}
        if cards:
            nodes.append(
                Node(
                    name=f"{model}-{cards}gpu-{cpu_milli / 1000:g}cpu-{memory_mib / 1024:g}gib",
                    start=EPOCH,
                    end=LATEST,
                    labels={"gpuhour.io/pool": POOL, _MODEL_LABEL: model},
                    capacity=capacity,
                    allocatable=capacity,
                    machines=machines,
                )
            )
    return Batch(source="trace", observed_at=EPOCH, span=Span(EPOCH, EPOCH), nodes=nodes)


def _pod(row: Record) -> Pod:
    name, phase = _name(row, "name", "pod"), row.text("pod_phase").capitalize()
    created, deleted = (EPOCH + _whole(row, column, LONGEST_WINDOW) for column in _TIME_COLUMNS[:2])
    bound = EPOCH + _whole(row, "scheduled_time", LONGEST_WINDOW) if row.text("scheduled_time") else None
    if bound is None and phase in ("Running", "Succeeded"):
        raise BadInput(f"{row.where}: a {phase} pod has no scheduled_time. Was the file cut short?")
    if not created <= (bound or created) <= deleted:
        raise BadInput(
            f"{row.where}: creation, scheduling and deletion are out of order. Was the file cut short?"
        )
    requests = _host(*_cpu_and_memory(row))
    if (cards := _whole(row, "num_gpu", 1024)) and (milli := _whole(row, "gpu_milli", 1000)):
        requests |= {_COUNT: cards, _MILLI: milli}
    models = sorted(_spec(row))
    term = {"matchExpressions": [{"key": _MODEL_LABEL, "operator": "In", "values": models}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    return Pod(
        uid=name,
        namespace="default",
        name=name,
        last_seen=deleted,
        created=created,
        bound=bound,
        finished=deleted,
        node=None if bound is None else ANY_NODE,
        phase=phase or None,
        outcome={"Succeeded": "succeeded", "Failed": "failed"}.get(phase, "deleted"),
        workload_name=name,
        labels={"qos": row.text("qos")},
        requests=requests,
        demand=demand.read_demand("default", None, None, [Container("app", requests)]),
        scheduling={"affinity": affinity} if models else {},
    )

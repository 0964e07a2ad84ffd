"""Mutations of sound input for every parser of ours. Each must give a result, or the error that it promises.

For a longer run than the tests': python -m tests.faults.fuzzing SEED SECONDS_FOR_EACH [NAME...]
"""

import copy
import gzip
import io
import json
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

import gpuhour
from gpuhour.burst import config as burst_config
from gpuhour.hub import config_file
from gpuhour.hub.opencost import aggregates, windows
from gpuhour.kube.config import load_target
from gpuhour.model import months, names, report, schedules, times, urls
from gpuhour.model.errors import GpuhourError
from gpuhour.placement.dra import cel, cel_syntax
from gpuhour.services import posting, proposing
from gpuhour.sources import alibaba
from gpuhour.sources.bundles.reading import decode
from gpuhour.sources.files import cells
from gpuhour.sources.files.content import Content
from gpuhour.sources.intake import Intake
from gpuhour.sources.metrics import selection
from gpuhour.sources.settings import read_settings
from gpuhour.store import archive
from gpuhour.store import manifest as manifests
from tests.agent import scenes
from tests.bills import builders as bills
from tests.builders import at, dcgm, namespace, node, pod, seconds, series
from tests.manual import example

_TEXTS = (
    *(
        "",
        " ",
        "-",
        "0",
        "-1",
        "1e999",
        "1e-999",
        "1e99999999999999999999",
        "NaN",
        "+Inf",
        "0x1f",
        "1_0",
        ".",
    ),
    *("9" * 19, "9" * 40, "9" * 5000, "\u0663", "\u00b2", "\u0130", "\x00", "\n", "\\", "\\ud800", "\ufeff"),
    *"\"'{}[](),;:#&*!|%=/?@<>",
    *(
        "null",
        "true",
        "<<: ",
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59Z",
        "1969-12-31",
        "2199-12-31",
    ),
)
_VALUES = (None, True, 0, -1, 0.5, 2**31, 2**63, 10**30, 1e308, [], {}, [[]], [None], [{}], {"": {}}, *_TEXTS)
_PIECE = re.compile(r"[\d.]+|\w+|.", re.DOTALL)


def _mutated_text(text, dice):
    pieces = _PIECE.findall(text)
    for _ in range(dice.choice((1, 1, 1, 2, 4))):
        numbers = [at for at, piece in enumerate(pieces) if piece[:1].isdigit()]
        at = dice.choice(numbers) if numbers and dice.random() < 0.4 else dice.randrange(len(pieces) + 1)
        other = dice.randrange(len(pieces) + 1)
        new = dice.choice([[dice.choice(_TEXTS)]] * 4 + [[], pieces[other : other + dice.choice((1, 8))]])
        pieces[at : at + dice.choice((0, 1, 1, 1, 3))] = new
    return "".join(pieces[: dice.randrange(len(pieces) + 1) if dice.random() < 0.05 else None])


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def mutated(seed, dice):
    """Bytes are flipped, text is edited by its words, and a document mostly keeps its syntax."""
    if isinstance(seed, bytes):
        content = bytearray(seed)
        for _ in range(dice.randint(1, 3)):
            content[dice.randrange(len(content))] = dice.choice((0, 255, dice.randrange(256)))
        return bytes(content)
    if isinstance(seed, str) or dice.random() < 0.15:
        return _mutated_text(seed if isinstance(seed, str) else json.dumps(seed), dice)
    places = list(_places(document := json.loads(json.dumps(seed))))
    for holder, key in dice.sample(places, dice.choice((1, 1, 2))):
        kind = dice.random()
        if isinstance(holder, dict) and kind < 0.1:
            del holder[key]
        elif isinstance(holder[key], str) and kind < 0.5:
            holder[key] = _mutated_text(holder[key], dice)
        else:
            holder[key] = copy.deepcopy(dice.choice(_VALUES))
    return json.dumps(document)


@dataclass(frozen=True)
class Target:
    read: Callable
    seeds: Sequence
    errors: tuple = (GpuhourError,)
    rounds: int = 200  # in the tests


def _content(text):
    return Content("file", text.encode())


def _intake(text):
    (intake := Intake({}, {}, None)).add(_content(text))
    intake.batches(seconds(2), seconds(0))


def _from_file(read):
    def through(text):
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "file")).write_bytes(text if isinstance(text, bytes) else text.encode())
            read(str(file))

    return through


@_from_file
def _imported(file):
    """What an import takes must also be fit to be priced and explained."""
    data, beside = Path(file).with_name("data"), Path(file).with_name("beside")
    beside.write_text(json.dumps({"kind": "List", "items": [node("n0", provider_id="aws:///a/i-0abc")]}))
    if '"format"' not in Path(file).read_text(errors="replace")[:20]:
        gpuhour.import_files(file, beside, data=data, at=at(2), complete_since=at(0))
    else:
        gpuhour.import_files(file, data=data)
    gpuhour.report(data, by=["team", "pod"], window="3h")
    gpuhour.explain(data, window="3h")


def _table(rows, write=bills.write_csv):
    with tempfile.TemporaryDirectory() as folder:
        return write(Path(folder, "bill"), rows).read_text()


def _parquet(rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(rows), sink := io.BytesIO())
    return sink.getvalue()


def _dump():
    terms = {"matchExpressions": [{"key": "zone", "operator": "Gt", "values": ["1"]}]}
    rules = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [terms]}},
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"labelSelector": {"matchLabels": {"app": "a"}}, "topologyKey": "zone"}
            ]
        },
    }
    spec = {"affinity": rules, "tolerations": [{"key": "a", "operator": "Exists"}], "priority": 1}
    shared = {
        "nvidia.com/gpu.replicas": 4,
        "nvidia.com/gpu.memory": 81920,
        "nvidia.com/mig.strategy": "mixed",
    }
    items = [
        node(labels={"zone": 2, **shared}, capacity={"nvidia.com/mig-1g.10gb": 7}),
        pod(end=1, owner=("Job", "j"), labels={"app": "a"}, requests={"cpu": "500m", "memory": "1Gi"}),
        pod("part", 0, annotations={"gpu-fraction": "0.5"}),
        pod("waits", node=None, spec=spec),
        namespace("ml", {"team": "search"}),
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _metrics():
    times = {"start": 0, "end": 0.1, "step": 120}
    held = {"namespace": "ml", "pod": "p", "uid": "u", "node": "n1"}
    return (
        "# TYPE a gauge\n"
        + dcgm(0.5, pod="p", **times)
        + dcgm(900, name="DCGM_FI_DEV_FB_USED", GPU_I_ID=1, GPU_I_PROFILE="1g.10gb", **times)
        + dcgm(79, name="DCGM_FI_DEV_XID_ERRORS", **times)
        + series("kube_node_status_capacity", 8, node="n1", resource="nvidia_com_gpu", **times)
        + series("kube_node_created", seconds(-1), node="n1", **times)
        + series("kube_pod_container_resource_requests", 1, resource="nvidia_com_gpu", **held, **times)
        + series("kube_pod_info", 1, **held, **times)
        + series("kube_pod_start_time", seconds(0), **held, **times)
        + series("kube_pod_status_phase", 1, phase="Running", **held, **times)
        + series("vllm:prompt_tokens_total", lambda hour: 100 * hour, namespace="ml", pod="p", **times)
        + "# EOF\n"
    )


def _reply():
    labels = {"__name__": "DCGM_FI_DEV_GPU_UTIL", "Hostname": "n1", "gpu": "0", "UUID": "GPU-1"}
    result = [{"metric": labels, "values": [[seconds(0), "50"], [seconds(0) + 60.5, "1"]]}]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


def _backup():
    archive.write(file := io.BytesIO(), [(archive.MANIFEST, manifests.encode(manifests.Manifest()))])
    return file.getvalue()


def _selects(text):
    device = {"driver": "gpu.nvidia.com", "attributes": cel.Domains({"a": {"n": "A100", "i": 3}})}
    cel.selects(text, device)


def targets():
    dump, metrics, reply = _dump(), _metrics(), _reply()
    packed = scenes.Scene().list(scenes.node(), scenes.pod("p")).at(60).cut().bundles[0]
    bundle = json.loads(gzip.decompress(packed))
    cards = [
        example("prices.md", "yaml"),
        yaml.load(example("prices.md", "yaml"), yaml.BaseLoader),
        'pool;price_per_node_month;currency;from\n"a b";"1.234,50";EUR;1.3.2026\nA100;2;EUR;\n',
        "gpu_model,price_per_gpu_hour\nA100,$2.50\n",
    ]
    traces = [
        "sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,P100\n",
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,"
        "scheduled_time\np,1000,1024,1,500,P100|T4,LS,Running,0,900,10\n",
    ]
    billed = [_table([row(), row(hour=1)]) for row in (bills.aws, bills.azure, bills.focus)]
    billed += [bills.google(), _parquet([bills.aws()])]
    kubeconfig = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [
            {"name": "a", "cluster": {"server": "https://127.0.0.1", "certificate-authority": "ca"}}
        ],
        "users": [{"name": "a", "user": {"exec": {"command": "bin/none"}}}],
    }
    settings = [example(page, "yaml") for page in ("settings.md", "classes.md")]
    settings += [yaml.load(text, yaml.BaseLoader) for text in settings]
    settings += [
        {"exchange_rates": {"EUR/USD": {"2026-03": 1.08}}, "dormant_after": "3d", "warm_nodes": {"a": 1}}
        | {"working_days": ["Mon"], "working_hours": "9-17", "team_time_zones": {"a": "Asia/Kolkata"}}
    ]
    network = {
        "api_server": "https://api.test:6443",
        "gateway": "a.test:51820",
        "home_ranges": ["10.0.0.0/8"],
    }
    moments = ["2026-03-01T09:30:00.5+05:30", "2026-03-01", "1 March 2026 9:30 pm", "3/1/26", "46082"]
    return {
        "quantity": Target(names.parse_quantity, ["500m", "1.5Gi", "12e3"], (ValueError,)),
        "time": Target(lambda text: times.parse_time(text, "at"), moments),
        "duration": Target(lambda text: times.parse_duration(text, "window"), ["14d", "1h30m"]),
        "zone": Target(times.parse_zone, ["Europe/Berlin", "Etc/GMT+5"], rounds=50),
        "month": Target(lambda text: months.parse_month(text, "month"), ["2026-03"]),
        "cell": Target(
            lambda text: (cells.number_readings(text), cells.time_readings(text)), ["$1,234.5", *moments]
        ),
        "days": Target(
            lambda text: schedules.parse_working_days(text, "days"), ["Mon-Fri", "sun, tue and sat"]
        ),
        "hours": Target(
            lambda text: schedules.parse_working_hours(text, "hours"), ["08:00-19:00", "9am to 6pm"]
        ),
        "dimensions": Target(lambda text: report.parse_dimensions([text]), ["team,label:a.io/b,day"]),
        "where": Target(lambda text: report.parse_filters([text]), ["team=a", "label:b=c"]),
        "kinds": Target(lambda text: proposing.parse_kinds([text]), ["mig,pool-size"]),
        "series filter": Target(lambda text: selection.parse_filters([text]), ['cluster="a"', "job=b"]),
        "url": Target(
            lambda text: urls.check_url(text, "--hub"), ["https://hub.test:443/a", "http://[::1]:80"]
        ),
        "webhook": Target(posting.parse_url, ["https://hook.test:443/a?b=1", "http://[::1]:80"]),
        "allocation window": Target(
            lambda text: windows.steps(windows.parse_window(text, seconds(0)), "30d", "month"),
            ["7d", "lastmonth", f"{at(0)},{at(9)}", f"{seconds(0)},{seconds(1)}"],
        ),
        "allocation filter": Target(aggregates.parse_filter, ['namespace:"a","b"+label[app]:"c"']),
        "allocation aggregate": Target(lambda text: aggregates.parse([text]), ["namespace,label:app"]),
        "device selector": Target(
            _selects,
            [
                "device.attributes['a'].n.matches('^A1.*') && device.attributes['a'].i * 2 - 3 in [1, 3]",
                'quantity("40Gi").compareTo(quantity("1")) > 0 ? semver("1.2.3").major() == 1 : !true',
                "[1, 2].exists(x, int('3') > x) || device.attributes['a'].?n.orValue('b').startsWith('A')",
            ],
            (cel.Fails, cel_syntax.Unreadable),
        ),
        "metrics": Target(_intake, [metrics, re.sub(r" \d+\n", "\n", metrics), reply], rounds=60),
        "dump": Target(_intake, [dump, dump, yaml.safe_dump(dump)], rounds=60),
        "rate card": Target(_intake, cards, rounds=100),
        "trace": Target(_intake, traces, rounds=60),
        "pod list": Target(lambda text: alibaba.read_pod_list(_content(text)), traces[1:], rounds=60),
        "settings": Target(lambda text: read_settings(_content(text)), settings, rounds=40),
        "hub settings": Target(
            _from_file(lambda file: config_file.read_config(file, {})), [example("hub.md", "yaml")], rounds=40
        ),
        "burst settings": Target(
            _from_file(burst_config.read_config),
            [
                {
                    "network": network,
                    "prometheus": {"url": "http://127.0.0.1"},
                    "hub": {"url": "https://hub.test"},
                }
            ],
            rounds=40,
        ),
        "kubeconfig": Target(_from_file(lambda file: load_target(file, None)), [kubeconfig], rounds=40),
        "bundle": Target(
            lambda text: decode(text if isinstance(text, bytes) else text.encode(), "it"),
            [bundle, bundle, packed],
        ),
        "backup": Target(lambda content: archive.Archive(io.BytesIO(content), "it"), [_backup()]),
        "bill": Target(
            _from_file(lambda file: gpuhour.import_files(file, data=f"{file}-data")), billed, rounds=3
        ),
        "priced": Target(_imported, [dump, dump, metrics, reply, bundle, *cards[1:3], *billed[:4]], rounds=1),
    }


def attempt(target, given):
    with suppress(*target.errors):
        target.read(given)


def _too_slow(*_):
    raise RuntimeError("too slow")


def main(seed, each, chosen):
    found = set()
    signal.signal(signal.SIGPROF, _too_slow)
    for name, target in targets().items():
        dice, until, rounds = random.Random(seed), time.process_time() + each, 0
        while name in (chosen or [name]) and time.process_time() < until:
            given, rounds = mutated(dice.choice(target.seeds), dice), rounds + 1
            signal.setitimer(signal.ITIMER_PROF, 8)
            try:
                attempt(target, given)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = next((one for one in reversed(frames) if "src/gpuhour" in one.filename), frames[-1])
                if (place := (last.filename, last.lineno, type(error))) not in found:
                    found.add(place)
                    with tempfile.NamedTemporaryFile(prefix="fuzz-", delete=False) as file:
                        file.write(given if isinstance(given, bytes) else given.encode())
                    print(
                        f"{name}: {error!r:.200} at {last.filename}:{last.lineno}, from {file.name}",
                        flush=True,
                    )
        if rounds:
            print(f"{name}: {rounds:,} inputs", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])

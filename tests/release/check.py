"""`make release-check`: install the last commit in each way, outside the checkout, and use it.

Its arguments are Pythons, as uv names them: a version or a path. Only installers reach the network.
"""

import ctypes
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2

from tests.builders import pod
from tests.lab import network
from tests.lab.control_plane import ControlPlane
from tests.lab.process import wait_for
from tests.lab.programs import LAB, REPO

NOWHERE = "127.0.0.1:1"
NEEDS = {
    "hub --port 0": "hub",
    "demo --serve --port 0": "hub",
    "report --data s3://bucket/prefix": "aws",
    "import s3://bucket/bills/": "aws",
    "import gs://bucket/bills/": "google",
    "import az://container/bills/": "azure",
    f"report --scheduler {NOWHERE}": "dask",
    f"GPUHOUR_DATABASE=postgresql://{NOWHERE}/gpuhour hub token list": "postgres",
    "burst demo": "burst",
    "burst check": "burst",
    "burst run --burst-config burst.yaml": "burst",
    "burst gateway --burst-config burst.yaml": "burst",
    "vgpu node --node n1": "vgpu",
    "vgpu control --tls tls": "vgpu",
}
# These need no extra. Without a cluster they are refused, but only after they have loaded their code.
PLAIN = ("burst plan", "burst status", "vgpu smi", "vgpu burst status", "vgpu check")


def call(*command, env=None, cwd=None, status=(0,), offline=False):
    done = subprocess.run(
        [*map(str, command)],
        env=env,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
        preexec_fn=network.isolate if offline else None,
    )
    assert done.returncode in status and "Traceback" not in done.stderr, (
        f"`{shlex.join(done.args)}` ended with {done.returncode}:\n{done.stderr[-3000:]}"
    )
    return done


class Install:
    def __init__(self, folder, python, way):
        self.home, self.way = Path(tempfile.mkdtemp(dir=folder)), way
        self.bin = self.home / "venv/bin"
        call("uv", "venv", "--python", python, *["--seed"] * (way == "git"), self.bin.parent, cwd=self.home)
        self.name = f"{call(self.bin / 'python', '--version').stdout.strip()}, {way}"
        self.env = {"HOME": str(self.home), "PATH": os.pathsep.join(map(str, (self.bin, LAB / "bin")))}

    def fetch(self, *command):
        call(*command, cwd=self.home, env=os.environ | {"CC": "false", "CXX": "false"})

    def uv(self, *arguments):
        self.fetch("uv", "pip", "install", "--python", self.bin / "python", *arguments)

    def run(self, line, program="gpuhour", env=None, status=(0,), offline=False):
        words = shlex.split(line)
        own = dict([words.pop(0).split("=", 1)] if "=" in words[0] else [])
        env = self.env | own | (env or {})
        return call(program, *words, env=env, cwd=self.home, status=status, offline=offline)

    def cure(self, line):
        said = self.run(line, status=(2,), offline=True).stderr
        found = re.search(rf"needs the {NEEDS[line]} extra. Run `(.*?)`", said)
        assert found, f"`gpuhour {line}` does not name its extra: {said}"
        return shlex.split(found[1])


def install(folder, python, way, every_extra):
    made, source = Install(folder, python, way), folder / "source"
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    if way == "wheel":
        made.uv("--only-binary=:all:", wheel)
    elif way == "sdist":
        made.uv(sdist)
    elif way == "git":
        made.fetch(made.bin / "pip", "install", "--no-compile", f"git+{source.as_uri()}")
    else:
        made.uv("--resolution=lowest-direct", "--only-binary=:all:", "-r", source / "pyproject.toml")
        made.uv("--no-deps", wheel)
    total = json.loads(made.run("demo --format json", offline=True).stdout)["total"]
    assert total["cost"] > 0 and 0 < total["utilization"] < 1
    if way in ("wheel", "lowest versions"):
        use_plainly(made)
    cures = {extra: made.cure(line) for line, extra in NEEDS.items() if every_extra or extra == "hub"}
    for cure in cures.values():
        made.fetch(*cure)
    if every_extra:
        made.run("burst demo", offline=True)
    print(f"{made.name}: installed, ran the demo, and added {', '.join(cures)} as told", flush=True)
    return made


def use_plainly(made):
    demo = {"GPUHOUR_DATA": str(made.home / ".local/share/gpuhour-demo")}
    assert "<svg" in made.run("report --format html", env=demo, offline=True).stdout
    for line in ("explain", "propose --out changes", "export --out statements.xlsx", "doctor --stored"):
        made.run(line, env=demo, offline=True)
    for line in PLAIN:
        said = made.run(line, status=(2,), offline=True).stderr
        assert said.startswith("error: "), f"`gpuhour {line}`: {said}"
    made.run("vgpu build --out lib", env={"PATH": f"{made.bin}{os.pathsep}{os.environ['PATH']}"})
    assert ctypes.CDLL(str(made.home / "lib/libxgpu.so")).cuMemAlloc_v2
    assert "__complete" in made.run("completion bash").stdout


def scan(made, plane):
    line = f"--kubeconfig {plane.kubeconfig} --context lab --prometheus none --format json"
    for program, command in (("gpuhour", "scan"), ("kubectl", "gpuhour scan")):
        current = json.loads(made.run(f"{command} {line}", program).stdout)["current"]
        assert (current["gpus"], current["allocated_gpus"]) == (8, 3), current


def serve(made):
    token = made.run("hub token create check").stdout.strip()
    (port,) = network.free_ports(1)
    command = ["gpuhour", "hub", "--port", str(port)]
    with (made.home / "hub.log").open("w+") as log:
        hub = subprocess.Popen(command, env=made.env, cwd=made.home, stdout=log, stderr=log)
        try:
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:
                wait_for(lambda: hub.poll() is not None or client.get("/healthz").is_success, "the hub")
                assert client.get("/api/v1/report").status_code == 401
                assert client.get("/sign-in").is_success and client.get("/static/hub.css").is_success
                client.headers["Authorization"] = f"Bearer {token}"
                assert client.get("/api/v1/report").json()["current"]["gpus"] == 8
                for path in ("/", "/metrics", "/api/v1/explain", "/api/v1/openapi.json"):
                    client.get(path).raise_for_status()
        except BaseException:
            print(Path(log.name).read_text(), file=sys.stderr)
            raise
        finally:
            hub.terminate()
            hub.wait()


def main(pythons):
    with tempfile.TemporaryDirectory(prefix="gpuhour-release-") as name:
        folder = Path(name)
        call("git", "clone", "--quiet", REPO, folder / "source")
        call("uv", "build", "--out-dir", folder, folder / "source")
        installs = [install(folder, pythons[0], "lowest versions", False)]
        for python in pythons:
            installs += [install(folder, python, way, way == "wheel") for way in ("wheel", "sdist", "git")]
        network.isolate()
        (folder / "cluster").mkdir()
        with ControlPlane(folder / "cluster") as plane:
            plane.add_node("n1", {"cpu": "8", "memory": "32Gi", "pods": "10", "nvidia.com/gpu": "8"})
            container = pod(gpus=3)["spec"]["containers"][0] | {"image": "example.invalid/train"}
            metadata = {"name": "train", "namespace": "default"}
            plane.create(
                {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}
            )
            plane.run_pods("default", 1)
            for made in installs:
                scan(made, plane)
                serve(made)
                print(f"{made.name}: scanned a cluster, also through kubectl, and served it", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

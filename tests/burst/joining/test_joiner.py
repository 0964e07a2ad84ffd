"""Tokens, peers and scripts, on a real API server."""

import hashlib
import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from itertools import count

import pytest
from cryptography import x509
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhour.burst.gateway.running import Gateway, own_key
from gpuhour.burst.joining import credentials, scripts
from gpuhour.burst.joining.joiner import ClusterJoiner
from gpuhour.burst.joining.methods import Ticket
from gpuhour.burst.joining.peers import Peers
from gpuhour.kube.client import KubeClient
from gpuhour.kube.config import load_target
from gpuhour.kube.resource import CONFIG_MAPS, SECRETS
from gpuhour.kube.write import Conflict, Writer
from gpuhour.model.burst.locations import EksHybrid, Join
from gpuhour.model.errors import BadInput, Unavailable
from tests.burst.joining.builders import location, network, record

NOW = datetime(2030, 1, 1, tzinfo=UTC)
_numbers = count()


class NoLink:
    routing = None

    def exists(self):
        return True

    def open(self): ...

    def apply(self, routing):
        self.routing = routing


class Interrupted:
    """Calls `meanwhile` before its nth request."""

    def __init__(self, api, nth, meanwhile):
        self.api, self.left, self.meanwhile = api, nth, meanwhile

    def __getattr__(self, name):
        self.left -= 1
        if self.left == -1:
            self.meanwhile()
        return getattr(self.api, name)


class Home:
    def __init__(self, plane, api):
        self.api, self.namespace, self.link = api, f"joining-{next(_numbers)}", NoLink()
        plane.add_namespace(self.namespace)
        plane.wait_for(lambda: api.get(CONFIG_MAPS, "kube-root-ca.crt", self.namespace), "the authority")
        key = credentials.public_key(own_key(api, self.namespace))
        self.gateway, self.peers = (
            Gateway(api, self.namespace, network(), self.link, key),
            Peers(api, self.namespace),
        )

    def joiner(self, api=None, **changes):
        return ClusterJoiner(api or self.api, self.namespace, network(**changes), NOW.timestamp)

    def sync(self):
        self.gateway.sync({}, NOW)

    def token(self, node):
        return credentials.decoded(self.api.get(SECRETS, credentials.token_name(node), "kube-system"))

    def clear(self, node):
        self.joiner().remove(node)
        self.sync()
        assert self.joiner().remove(node)


@pytest.fixture
def api(control_plane):
    with closing(KubeClient(load_target(str(control_plane.kubeconfig), None))) as client:
        yield Writer(client)


@pytest.fixture
def home(control_plane, api):
    home = Home(control_plane, api)
    home.sync()
    yield home
    for node in home.joiner().known():
        home.clear(node)


def written(script):
    """The files that a script puts."""
    words = shlex.split(
        script[script.index("\nput wireguard.conf") : script.rindex('\nsh "$folder/tunnel" up')]
    )
    return dict(zip(words[1::3], words[2::3], strict=True))


def test_a_token_lasts_until_it_is_used_and_a_peer_until_the_gateway_has_dropped_it(home):
    joiner, machine = home.joiner(), record("burst-a")
    script = joiner.prepare(machine, location(), 600)
    token = home.token("burst-a")
    assert token["expiration"] == "2030-01-01T00:10:00Z"
    assert "{token-id}.{token-secret}".format(**token) in written(script)["bootstrap.conf"]
    assert home.joiner(mtu=1300).prepare(machine, location(method="k3s"), 5) == script

    joiner.revoke("burst-a")
    assert joiner.prepare(machine, location(), 600) == scripts.NOTHING
    assert (home.token("burst-a"), home.api.get(SECRETS, "burst-a-join", home.namespace)) == ({}, None)
    home.sync()
    assert home.link.routing.ranges == {"burst-a": ("100.96.0.2/32",)}

    assert [joiner.remove("burst-a"), joiner.remove("burst-a"), joiner.known()] == [False, False, {"burst-a"}]
    joiner.prepare(record("burst-b"), location(), 600)
    home.sync()
    assert home.link.routing.ranges == {"burst-b": ("100.96.0.3/32",)}
    assert [joiner.remove("burst-a"), joiner.remove("burst-a"), joiner.known()] == [True, True, {"burst-b"}]


def test_controllers_at_once_agree_on_each_script_and_share_no_address(home):
    nodes = [f"burst-{n // 2}" for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda node: home.joiner().prepare(record(node), location(), 600), nodes))
    assert made[::2] == made[1::2]
    peers = home.peers.read()
    assert sorted(peer.address for peer in peers.values()) == [f"100.96.0.{n}" for n in range(2, 6)]
    for node, script in zip(nodes, made, strict=True):
        key = written(script)["wireguard.conf"].splitlines()[1].removeprefix("PrivateKey=")
        assert credentials.public_key(key) == peers[node].public_key
        assert home.token(node)["token-secret"] in script


def test_a_crash_or_a_rival_before_any_request_leaves_one_script_and_no_revoked_token(home):
    def crash():
        raise Unavailable

    def rival():
        home.joiner().prepare(machine, location(), 600)
        home.joiner().revoke(machine.name)

    for nth in count():
        machine = record(f"burst-crash-{nth}")
        try:
            home.joiner(Interrupted(home.api, nth, crash)).prepare(machine, location(), 600)
            break
        except Unavailable:
            script = home.joiner().prepare(machine, location(), 600)
        assert home.token(machine.name)["token-secret"] in script

        machine = record(f"burst-rival-{nth}")
        try:
            assert home.joiner(Interrupted(home.api, nth, rival)).prepare(machine, location(), 600) == (
                scripts.NOTHING
            )
        except Conflict:
            assert home.peers.read()[machine.name].state == "joined"
        assert home.token(machine.name) == {}
    assert nth >= 8


def test_what_stops_a_join_is_said_before_a_token_is_made(control_plane, home):
    with pytest.raises(Unavailable, match="gateway has never run"):
        Home(control_plane, home.api).joiner().prepare(record("burst-a"), location(), 600)
    later = ClusterJoiner(home.api, home.namespace, network(), lambda: NOW.timestamp() + 600)
    with pytest.raises(Unavailable, match="not reported for 10 minutes"):
        later.prepare(record("burst-a"), location(), 600)
    for machine, place, words in [
        (record("burst-a", {"node-role.kubernetes.io/gpu": ""}), location(), "may not give itself"),
        (record("burst-a", {"a": "b,c=d"}), location(), "not a valid label"),
        (record("burst-a"), location(method="custom"), "give join.script"),
        (record("burst-a"), location("aws", method="custom", script="x" * 12_000), "16,384"),
    ]:
        with pytest.raises(BadInput, match=words):
            home.joiner().prepare(machine, place, 600)
    with pytest.raises(BadInput, match="Every address"):
        home.joiner(tunnel_range="100.96.0.0/30").prepare(record("burst-b"), location(), 600)
    assert home.token("burst-a") == home.token("burst-b") == {}


def test_k3s_gets_a_token_that_pins_the_server(control_plane, home):
    script = home.joiner().prepare(record("burst-a"), location("aws", method="k3s"), 600)
    settings, token = json.loads(written(script)["k3s.yaml"]), home.token("burst-a")
    pin = hashlib.sha256(control_plane.ca_file.read_bytes()).hexdigest()
    assert settings["token"] == "K10{}::{token-id}.{token-secret}".format(pin, **token)
    assert token["auth-extra-groups"] == "system:bootstrappers:k3s:default-node-token"
    assert settings["node-taint"] == ["gpu.kubeon.io/burst=true:NoSchedule"]
    assert settings["kubelet-arg"] == ["provider-id=gpuhour-burst:///burst-a"]


def test_an_eks_node_gets_a_certificate_in_its_own_name_and_no_token(control_plane, home):
    arns = dict.fromkeys(("trust_anchor_arn", "profile_arn", "role_arn"), "arn")
    place = location(
        method="eks-hybrid", eks=EksHybrid(cluster="c", region="r", authority_secret="ca", **arns)
    )
    with pytest.raises(BadInput, match="authoritySecret"):
        home.joiner().prepare(record("burst-a"), place, 600)
    signer = {"tls.crt": control_plane.ca_file.read_text(), "tls.key": control_plane.tls.ca_key.read_text()}
    home.api.create(SECRETS, credentials.secret("ca", home.namespace, "kubernetes.io/tls", signer))
    files = written(home.joiner().prepare(record("burst-a"), place, 600))
    certificate = x509.load_pem_x509_certificate(files["node.crt"].encode())
    certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(signer["tls.crt"].encode()))
    assert certificate.subject.rfc4514_string() == "CN=burst-a"
    flags = json.loads(files["nodeadm.json"])["spec"]["kubelet"]["flags"]
    assert "--register-with-taints=gpu.kubeon.io/burst=true:NoSchedule" in flags
    assert home.token("burst-a") == {}


def ticket(join, authority="", **more):
    names = {"node": "burst-a", "provider_id": "p", "address": "100.96.0.2", "token": "t", "in_cloud": True}
    return Ticket(join=join, authority=authority, **names, **{"labels": {}, "network": network()} | more)


@settings(max_examples=25)
@given(st.text("'\"\\$`\n ;#a(é", min_size=1))
def test_a_users_script_arrives_unchanged_and_the_whole_is_valid_shell(text):
    script = scripts.bootstrap(ticket(Join(method="custom", script=text)), "key", "key")
    assert written(script)["custom"] == text
    for one in (script, scripts.leave("burst-a", Join(leave_script=text))):
        subprocess.run(["sh", "-n"], input=one, text=True, check=True)


def test_a_large_cluster_still_fits_in_user_data():
    wide = network(home_ranges=tuple(f"10.{2 * n}.128.0/17" for n in range(32)))
    labels = {f"example.com/label-{n}": "x" * 40 for n in range(20)}
    two_large_authorities = "x" * 3800
    script = scripts.bootstrap(ticket(Join(), two_large_authorities, network=wide, labels=labels), "k", "k")
    assert len(script) <= scripts.MOST_BYTES

"""Where credentials come from, and what the shipped permissions let them do."""

import json
import sys

import pytest
import yaml

from gpuhour.burst.providers.opening import open_provider
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.meta import NODE_PREFIX
from gpuhour.model.errors import AccessRefused, BadInput, Unavailable
from tests.burst.clouds import arm, ec2, gce
from tests.burst.clouds.standin import IDENTITY_TOKEN, NEIGHBOUR, OWNER, PASSWORD, STARTING, STOPPING
from tests.manual import blocks


def test_the_controllers_own_credentials_are_never_used(cloud, token_file, monkeypatch):
    (key := token_file.with_name("key.json")).write_text(cloud.secret().get("key.json", ""))
    ambient = {
        "AWS_ACCESS_KEY_ID": "AKIAMADEUP",
        "AWS_PROFILE": "missing",
        "GOOGLE_APPLICATION_CREDENTIALS": str(key),
        "AZURE_TENANT_ID": "ten",
        "AZURE_CLIENT_ID": "app",
        "AZURE_CLIENT_SECRET": PASSWORD,
        "AZURE_AUTHORITY_HOST": cloud.url,
    }
    for name, value in ambient.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=r"Set credentialsSecret on .* exactly one of"):
        open_provider(cloud.location(credentialsSecret=""), {}, OWNER)
    assert cloud.open().instances() == []


def test_workload_identity_reads_its_token_when_it_signs_in(cloud, token_file):
    token_file.write_text("stale")
    provider = cloud.open(secret=cloud.identity(token_file))
    token_file.write_text(IDENTITY_TOKEN + "\n")
    assert provider.launch(cloud.order()).state == "starting"


@pytest.mark.parametrize(("status", "kind"), [(400, AccessRefused), (503, Unavailable)])
def test_a_refused_sign_in_is_told_from_one_that_is_down(cloud, token_file, status, kind, caplog):
    cloud.sign_in_refusal = status
    with pytest.raises(kind) as raised:
        cloud.open(secret=cloud.identity(token_file)).instances()
    assert IDENTITY_TOKEN not in f"{raised.value} {caplog.text}"
    assert cloud.requests == []


@pytest.mark.parametrize(
    ("name", "status", "kind"),
    [("gcp", 400, AccessRefused), ("azure", 400, AccessRefused), ("azure", 503, Unavailable)],
)
def test_the_same_holds_for_a_key(clouds, name, status, kind):
    clouds[name].sign_in_refusal = status
    with pytest.raises(kind) as raised:
        clouds[name].open().instances()
    assert PASSWORD not in str(raised.value) and "eyJ" not in str(raised.value)


def test_a_token_file_must_be_one_meant_for_a_cloud(cloud, token_file, tmp_path_factory):
    outside, own = tmp_path_factory.mktemp("outside") / "token", token_file.parent / "kubernetes.io/token"
    own.parent.mkdir()
    for path in (outside, own):
        path.write_text(IDENTITY_TOKEN)
    for path in (
        outside,
        own,
        token_file.parent / ".." / outside.parent.name / "token",
        f"{token_file}-missing",
    ):
        with pytest.raises(BadInput, match=r"The Secret cloud of .* token-file"):
            cloud.open(secret=cloud.identity(path))


def test_a_wrong_location_or_secret_is_named_before_any_call(cloud, token_file):
    provider = cloud.SPEC["provider"]
    for changes, said in [
        ({"endpoint": cloud.url.replace("https", "http")}, "https://"),
        ({"endpoint": cloud.url.replace("//", f"//user:{PASSWORD}@")}, "no password"),
        ({"region": "West Europe"}, "not a region's name"),
        ({provider: None}, f"needs spec.{provider}"),
        ({"secret": {"password": PASSWORD}}, "exactly one of"),
        ({"secret": cloud.identity(token_file) | cloud.secret()}, "exactly one of"),
        ({"secret": cloud.identity(token_file) | {"token-endpoint": "nowhere"}}, "token-endpoint"),
    ]:
        with pytest.raises(BadInput, match=said) as raised:
            cloud.open(**changes)
        assert PASSWORD not in str(raised.value)
    assert cloud.requests == []


def test_google_takes_only_a_service_accounts_key(clouds):
    key = json.loads(clouds["gcp"].secret()["key.json"])
    changes = [
        {"type": "external_account"},
        {"private_key": "cut short"},
        {"private_key": 1},
        {"token_uri": 1},
    ]
    for text in ("{", "[]", "null", "[" * 100_000, *(json.dumps(key | one) for one in changes)):
        with pytest.raises(BadInput, match=r"key\.json"):
            clouds["gcp"].open(secret={"key.json": text})


def test_a_missing_sdk_names_the_extra(clouds, monkeypatch):
    monkeypatch.setitem(sys.modules, "gpuhour.burst.providers.aws.machines", None)
    with pytest.raises(BadInput, match=r"gpuhour\[burst\]"):
        clouds["aws"].open()


def test_nothing_is_granted_that_is_not_used(cloud):
    """The fixture checks the converse."""
    cloud.used.clear()
    gallery = f"{arm.SHARED}/providers/Microsoft.Compute/galleries/g/images/gpu"
    variants = {
        "aws": [{"instanceProfile": "burst-node"}],
        "gcp": [{}],
        "azure": [{}, {"image": gallery}, {"image": f"{gallery}/versions/1.0.0"}],
    }[cloud.SPEC["provider"]]
    for number, settings in enumerate(variants):
        provider = cloud.open(settings)
        machine = provider.launch(cloud.order(number))
    cloud.now += STARTING
    for thing in cloud.things:
        thing.goes_with_machine = False
    for _ in range(2):
        provider.terminate(machine.name, machine.zone)
        cloud.now += STOPPING
    provider.instances()
    assert cloud.used == cloud.granted()


def test_the_permissions_stop_at_what_is_ours():
    theirs = {"aws:ResourceTag/gpuhour-owner": NEIGHBOUR}
    for action, context in [
        ("ec2:TerminateInstances", {}),
        ("ec2:TerminateInstances", theirs),
        ("ec2:RunInstances", {}),
        ("ec2:CreateTags", theirs | {"aws:RequestTag/gpuhour-owner": OWNER}),
    ]:
        assert not ec2.allows(OWNER, action, ec2.arn("instance", "i-1"), context)
    assert dict.fromkeys(("instances", "disks"), f"{NODE_PREFIX}gcp-") == gce.PREFIXES
    assert arm.MACHINES["AssignableScopes"] == [arm.GROUP]
    assert [one for one in arm.INPUTS["Actions"] if not one.endswith(("/read", "/join/action"))] == []


def test_the_manuals_locations_and_secrets_open(clouds):
    shown = blocks("burst-clouds.md", "yaml")
    opened = []
    for item, secret in (yaml.safe_load_all(block) for block in shown if "BurstLocation" in block):
        location, values = Location.read(item), secret["stringData"]
        assert location.written()["spec"] == item["spec"]  # so no field is misspelt
        assert (location.spec.credentials_secret, location.name) == (
            secret["metadata"]["name"],
            location.id.replace("/", "-"),
        )
        cloud = clouds[location.spec.provider]
        assert values.keys() | {"token-endpoint"} == cloud.secret().keys() | {"token-endpoint"}
        opened.append(type(cloud.open(**item["spec"])).__name__)
    assert opened == ["Ec2", "ComputeEngine", "VirtualMachines"]

"""The observer through gaps and refusals. Its watches are tested on a real API server, with the agent."""

from types import SimpleNamespace

import pytest

from gpuhour.kube.client import Forbidden
from gpuhour.kube.watch import NotServed
from gpuhour.model.errors import Unavailable
from gpuhour.services import observing
from tests.builders import node, pod

VOLUME = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": {}}


@pytest.fixture
def observed(monkeypatch):
    watches = {}

    def watch(client, resource, feed, **_):
        return watches.setdefault(resource.kind, SimpleNamespace(feed=feed, current=True))

    def listed(kind, *items):
        watch = watches[kind]
        watch.feed.listing()
        for item in items:
            watch.feed.put(item)
        watch.feed.listed()
        watch.current = True

    def lost(kind, error):
        watches[kind].current = False
        watches[kind].feed.lost(0, error)

    monkeypatch.setattr(observing, "Watch", watch)
    return SimpleNamespace(state=observing.Observer(None).state, listed=listed, lost=lost)


def test_a_new_list_drops_what_went_during_the_gap_and_leaves_out_a_pod_it_cannot_read(observed):
    observed.listed("Node", node())
    observed.listed("Pod", pod("stays"), pod("goes"))
    observed.lost("Pod", Unavailable("The connection was cut."))
    assert observed.state() is None
    observed.listed("Pod", pod("stays"), pod("odd", requests={"cpu": "lots"}), pod("new"))
    state = observed.state()
    assert (sorted(one.name for one in state.pods), len(state.hosts)) == (["new", "stays"], 1)


@pytest.mark.parametrize("refusal", [Forbidden, NotServed])
def test_only_a_kind_that_planning_can_do_without_may_be_refused(observed, refusal):
    observed.listed("PersistentVolume", VOLUME)
    observed.lost("PersistentVolume", refusal("No."))
    assert not observed.state().of_kind("PersistentVolume")
    observed.listed("PersistentVolume", VOLUME)
    assert observed.state().of_kind("PersistentVolume")
    observed.lost("Pod", refusal("No."))
    assert observed.state() is None


def test_one_look_names_what_it_was_refused_and_needs_the_pods():
    def refusing(kind):
        def each(resource, take):
            if resource.kind == kind:
                raise Forbidden("No.")

        return SimpleNamespace(each=each)

    assert [one.resource.kind for one in observing.look(refusing("NodeClaim"))[1]] == ["NodeClaim"]
    with pytest.raises(Forbidden):
        observing.look(refusing("Pod"))

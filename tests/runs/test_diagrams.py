"""The recorded dataflow leads from an observation to the update, and the picture follows it."""

import itertools

import networkx
import pytest

import graphrl
from graphrl.runs.diagrams import component_tree, flowchart

PRIORITIZED = {"type": "dqn", "memory": {"type": "prioritized"}, "run": {"env": "CartPole-v1"}}
ACTING = ["observation", "online/network", "online/head", "exploration", "env.step"]
REPLAY = ["env.step", "memory.insert", "memory.sample"]


def built(spec):
    return graphrl.Agent.from_spec(spec, backend="numpy")


def leads_through(chart, titles):
    """Whether one path visits boxes with these titles, in this order."""
    reachable = set(chart)
    for title in titles:
        if not (found := [box for box in reachable if box.title == title]):
            return False
        reachable = set().union(*(networkx.descendants(chart, box) for box in found))
    return True


def test_the_dataflow_joins_acting_the_memory_and_the_update():
    flow = built(PRIORITIZED).graph.dataflow
    way = ["collect/act", "exploration.__call__", "memory.insert", "memory.sample", "DQN.loss"]
    for start, end in itertools.pairwise([*way, "optimizer.step"]):
        assert networkx.has_path(flow, start, end)
    assert str(flow.edges["online/head.__call__", "exploration.__call__"]["space"]) == "int64[B, 1]"


@pytest.mark.parametrize(
    ("spec", "way"),
    [
        (PRIORITIZED, [*ACTING, *REPLAY[1:], "target/network", "DQN.loss", "optimizer.step"]),
        (PRIORITIZED, [*REPLAY, "value.loss", "memory.update_priorities"]),
        ("ppo_cartpole", ["env.step", "rollouts.insert", "advantages", "PPO.loss"]),
        ("qmix_two_step", ["exploration", *REPLAY, "target/joint", "optimizer.step"]),
        ("sac_pendulum", ["observation", "policy/network", *REPLAY, "critic_optimizer.step"]),
        ("fqf_cartpole", ["value.estimate", "exploration", *REPLAY, "optimizer.step"]),
        ("drqn_recall", [*ACTING, *REPLAY[1:], "optimizer.step"]),
    ],
)
def test_the_picture_shows_the_whole_way(spec, way):
    chart = flowchart(built(spec), "all")
    assert networkx.is_directed_acyclic_graph(chart)
    assert leads_through(chart, way)
    assert not leads_through(chart, way[::-1])


@pytest.mark.parametrize(("double", "online_passes"), [(True, 2), (False, 1)])
def test_each_pass_through_a_network_has_its_own_box(double, online_passes):
    titles = [box.title for box in flowchart(built(PRIORITIZED | {"double": double}), "update")]
    assert titles.count("online/network") == online_passes
    assert titles.count("target/network") == 1


def test_the_tree_shows_the_axis_of_twin_critics_before_the_batch():
    tree = component_tree(built("sac_pendulum"))
    assert "float32[2, B, 4] -> float32[2, B, 64]" in tree
    assert "float32[B, 3], float32[B, 1] -> float32[2, B]" in tree

"""Tiny environments, and shortcuts for building agents on them."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import strategies as st

import graphrl
from graphrl import spaces
from graphrl.components import Batch, Outcome, Sample

ONLINE, TARGET = "online/head/actions/0", "target/head/actions/0"

# TensorFlow takes seconds to compile each agent. So a test of logic that all backends share leaves
# it out, where another test compares it with NumPy on the same components.
without_tensorflow = pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
beside_numpy = pytest.mark.parametrize("backend", ["torch", "tensorflow"], indirect=True)


def on_backends(name, **cases):
    """Run a test on each of these backends, with the values of `name` that are listed for it."""
    pairs = [(backend, value) for backend, values in cases.items() for value in values]
    return pytest.mark.parametrize(("backend", name), pairs, indirect=["backend"])


def floats(*shape):
    return spaces.unbounded(shape)


def f32(*values):
    return np.array(values, np.float32)


def dense(*widths, kind="dense"):
    return [{"type": kind, "units": width, "activation": "relu"} for width in widths]


def linear(start, end, steps):
    return {"type": "linear", "start": start, "end": end, "steps": steps}


def make_agent(env=None, backend="numpy", seed=0, **fields):
    """An agent, by default DQN, for an environment or a pair of spaces.

    Its targets span one step and its head is plain, so that values can be worked out by hand.
    """
    spec = {"type": "dqn", "memory": {"capacity": 5000}, "n_step": 1} | fields
    if spec["type"] in ("dqn", "vdn"):
        spec = {"dueling": False} | spec
    if spec["type"] in ("ppo", "a2c", "impala", "pqn", "ippo", "mappo", "happo"):
        del spec["memory"], spec["n_step"]
    if isinstance(env, tuple):
        return graphrl.Agent.from_spec(
            spec, observation_space=env[0], action_space=env[1], backend=backend, seed=seed
        )
    return graphrl.Agent.from_spec(spec, env, backend=backend, seed=seed)


def tabular_agent(online, target, backend, action_space=None, **fields):
    """An agent whose output layer holds these rows, one for each state."""
    online, target = np.array(online), np.array(target)
    pair = Discrete(len(online)), action_space or Discrete(online.shape[1])
    agent = make_agent(pair, backend, network=[], **{"value": {"penalty": "huber"}} | fields)
    tables = {f"{ONLINE}/kernel": online, f"{TARGET}/kernel": target}
    agent.set_weights({path: table.reshape(len(table), -1) for path, table in tables.items()})
    return agent


def batch(states, actions, rewards, discounts, next_states, next_mask=None, **more):
    outcome = Outcome(f32(*rewards), f32(*discounts), np.array(next_states), next_mask)
    return Batch(np.array(states), np.array(actions).reshape(len(states), -1), outcome, **more)


def update_on(agent, samples):
    """The metrics and the priorities of one update."""
    values, signals = agent.executor.function("learn_with_values")(samples)
    return {name: float(x) for name, x in values.items() if not np.ndim(x)}, np.abs(signals).sum(-1)


def memory_size(agent):
    return agent.learner.clock.held().size


def on_host(agent, function, *arguments):
    """A graph function of one of the agent's components, with its current variables."""
    return agent.executor.call_on_host(function, *arguments)


def records(agent):
    """The transitions that the memory holds, by slot."""
    return on_host(agent, agent.algorithm.steps_memory.read, np.arange(memory_size(agent)))


def batch_at(agent, slots):
    """The batch of the steps in some slots, or of the windows around them, and where they lie."""
    memory, slots = agent.algorithm.memory, np.array(slots)
    return on_host(
        agent, lambda: agent.algorithm.buffer.batch_of(Sample(memory.read(slots), slots))
    )


def stored(agent):
    """All that the memory holds, oldest first unless it has wrapped."""
    return batch_at(agent, np.arange(memory_size(agent)))[0]


def assert_same_weights(first, second, tolerance=0.0):
    ours, theirs = first.get_weights(), second.get_weights()
    assert list(ours) == list(theirs)
    for path, value in ours.items():
        np.testing.assert_allclose(theirs[path], value, rtol=0, atol=tolerance, err_msg=path)


class Counter(gymnasium.Env):
    """Counts up from `start`, in one array that it reuses, and ends after `length` steps."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, length, terminates=False, start=0, rewards=None):
        self.length, self.terminates, self.start, self.rewards = length, terminates, start, rewards
        self.count = np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        self.count[0] = self.start
        return self.count, {}

    def step(self, action):
        reward = self.rewards[int(self.count[0]) - self.start] if self.rewards else 1.0
        self.count += 1
        done = self.count[0] - self.start == self.length
        return self.count, reward, done and self.terminates, done and not self.terminates, {}


class Chain(gymnasium.Env):
    """`length` states in a row. `pay(rng, action)` gives each step's reward."""

    def __init__(self, pay, action_space=None, length=1):
        self.pay, self.length = pay, length
        self.observation_space, self.action_space = (
            Discrete(length + 1),
            action_space or Discrete(1),
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state += 1
        return (
            self.state,
            float(self.pay(self.np_random, action)),
            self.state == self.length,
            False,
            {},
        )


class Noise(gymnasium.Env):
    """Random observations and rewards in any spaces; with `masks`, it insists on legal actions."""

    def __init__(self, observation_space, action_space, masks=False):
        self.observation_space, self.action_space, self.masks = (
            observation_space,
            action_space,
            masks,
        )
        self.branches = spaces.Branches(action_space)

    def _observe(self):
        rng, branches = self.np_random, self.branches
        observation = graphrl.tree.unstack(spaces.sample(self.observation_space, (1,), rng))[0]
        self.legal = branches.real & (rng.random(branches.shape) < (0.5 if self.masks else 2))
        self.legal[np.arange(len(branches.sizes)), rng.integers(branches.sizes)] = True
        return observation, {"action_mask": self.legal[branches.real]} if self.masks else {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.branches.are_legal(self.branches.encode([action]), self.legal[None]).all()
        observation, info = self._observe()
        draws = self.np_random.random(3)
        return observation, draws[0], draws[1] < 0.1, draws[2] < 0.1, info


class Crowd:
    """Three agents that differ, with masks. The second leaves at step 2; the third joins at step 3.

    Each earns its number plus one at every step, and the episode is cut after five.
    """

    possible_agents = ["first", "second", "third"]

    def __init__(self, has_state=True):
        self.has_state, self.rng = has_state, None

    def observation_space(self, agent):
        return {"first": floats(2), "second": Discrete(3), "third": floats(2, 2)}[agent]

    def action_space(self, agent):
        return {"first": Discrete(2), "second": Discrete(4, start=1), "third": Discrete(3)}[agent]

    def close(self):
        pass

    def state(self):
        if not self.has_state:
            raise NotImplementedError
        return f32(self.time, 1)

    def _observe(self, agents):
        self.masks = {a: self.rng.permutation(self.action_space(a).n) > 0 for a in agents}
        seen = {a: spaces.sample(self.observation_space(a), (), self.rng) for a in agents}
        return seen, {agent: {"action_mask": mask} for agent, mask in self.masks.items()}

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.time, self.agents = 0, ["first", "second"]
        return self._observe(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(
            self.masks[a][action - self.action_space(a).start] for a, action in actions.items()
        )
        self.time += 1
        present = self.agents + ["third"] * (self.time == 3)
        rewards = {agent: self.possible_agents.index(agent) + 1 for agent in self.agents}
        terminated = {agent: agent == "second" and self.time == 2 for agent in present}
        truncated = dict.fromkeys(present, self.time == 5)
        self.agents = [agent for agent in present if not (terminated[agent] or truncated[agent])]
        seen, infos = self._observe(present)
        return seen, rewards, terminated, truncated, infos


def nested(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)
            | st.dictionaries(st.sampled_from("abc"), inner, min_size=1, max_size=2).map(
                spaces.Dict
            )
        ),
        max_leaves=3,
    )


discrete_leaves = st.one_of(
    st.builds(lambda n, start: Discrete(n, start=start), st.integers(1, 5), st.integers(-2, 2)),
    st.sampled_from([[2, 3], [[2, 3], [4, 5]]]).map(spaces.MultiDiscrete),
    st.just(spaces.MultiDiscrete([3, 2], start=[-1, 4])),
    st.sampled_from([2, [2, 2]]).map(spaces.MultiBinary),
)
box_leaves = st.sampled_from(
    [
        Box(-1, 1, (), np.float64),
        Box(f32(0, -5), f32(1, 10)),
        Box(-np.inf, np.inf, (2, 3)),
        Box(0, 255, (6, 6, 2), np.uint8),
        Box(0, 1, (3,), bool),
        Box(-3, 3, (2,), np.int64),
    ]
)
observation_spaces, action_spaces = nested(discrete_leaves | box_leaves), nested(discrete_leaves)
MIXED_ACTIONS = spaces.Dict(
    flags=spaces.MultiBinary(2),
    gear=Discrete(3, start=-1),
    push=Box(f32(0, -5), f32(1, 10)),
    wheels=spaces.MultiDiscrete([2, 4]),
)

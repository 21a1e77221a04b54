"""Every built-in component, on every backend, in values and gradients."""

import types

import numpy as np
import pytest

import graphrl
from graphrl import Component, components, graph_fn, ops, seeding
from graphrl.components.batches import Batch
from graphrl.components.optimizers import Optimizer
from graphrl.components.values.heads import ActionHead
from graphrl.docstrings import field_descriptions
from graphrl.execution.choosing import installed_backends
from graphrl.spaces import Box, Branches, Dict, Discrete, MultiDiscrete, Ranked, Tuple, unbounded
from graphrl.spec import registered
from graphrl.testing import ComponentTest
from tests.components.test_advantages import SPACES
from tests.components.test_memories import check_against_a_list, check_priorities_against_an_array
from tests.helpers import Crowd, assert_same_weights, dense, floats, make_agent

BYTES = Box(0, 255, (9, 8, 3), np.uint8)
MIXED = Dict(box=floats(2, 3), more=Tuple([Discrete(3, start=-1), MultiDiscrete([2, 3])]))
ACTIVATIONS = [
    {"type": "dense", "units": 4, "activation": name} for name in components.Activation.__args__
]

LAYERS = {
    "batch_norm": ({}, floats(2, 5)),
    "batch_renorm": ({"warmup_passes": 0}, floats(5)),
    "dropout": ({"rate": 0.3}, floats(2, 5)),
    "binarize": ({"threshold": 100}, BYTES),
    "clip": ({"low": -0.5}, MIXED),
    "concatenate": ({}, MIXED),
    "conv2d": ({"filters": 2, "stride": 2, "padding": "same"}, Ranked(floats(5, 6, 3), time=True)),
    "convert_type": ({"dtype": "uint8"}, Box(-50, 300, (4,))),
    "crop": ({"top": 1, "left": 2, "height": 3, "width": 4}, floats(9, 8, 3)),
    "dense": ({"units": 3}, Ranked(floats(4), time=True)),
    "embedding": ({"units": 3}, MultiDiscrete([2, 3], start=[-1, 2])),
    "flatten": ({}, MIXED),
    "frame_stack": ({"frames": 3}, MIXED),
    "grayscale": ({}, floats(4, 3)),
    "image": ({}, Box(0, 255, (2, 9, 8, 3), np.uint8)),
    "layer_norm": ({}, floats(2, 5)),
    "noisy_dense": ({"units": 3}, floats(4)),
    "one_hot": ({}, MIXED),
    "per_key": ({"streams": {"more": dense(3)}}, MIXED),
    "pool2d": ({"mode": "mean"}, floats(5, 6, 2)),
    "reshape": ({"shape": [3, -1]}, MIXED),
    "residual": ({"layers": dense(3, 4)}, floats(4)),
    "resize": ({"height": 4, "width": 5}, floats(9, 8, 3)),
    "scale": ({"factor": 0.5, "offset": 1}, BYTES),
    "select": ({"keys": ["more"]}, MIXED),
    "sequential": ({"layers": ACTIVATIONS}, MIXED),
    "standardize": ({}, MIXED),
    "transpose": ({"axes": [1, 0]}, MIXED),
    "gru": ({"units": 3}, Ranked(floats(4), time=True)),
    "lstm": ({"units": 3}, Ranked(floats(4), time=True)),
    "huber": ({"kappa": 0.5}, floats(3)),
    "squared": ({}, floats(3)),
}
RAMP = {"start": 1, "end": 0.1, "steps": 9}
SCHEDULES = {"constant": {"value": 0.5}, "linear": RAMP, "polynomial": RAMP, "exponential": RAMP}
SCHEDULES["by_run_length"] = {"short": {"type": "linear"} | RAMP, "long": 0.5}
OPTIMIZERS = {"adam": {}, "rmsprop": {"centered": True, "momentum": 0.5}, "sgd": {"momentum": 0.5}}
VALUES = {
    "scalar": {},
    "c51": {"atoms": 7},
    "qr": {"quantiles": 60},
    "iqn": {"quantiles": 4, "target_quantiles": 6},
    "fqf": {"quantiles": 4, "entropy_bonus": 0.1},
}
MEMORIES = ("replay", "prioritized")
EXPLORATIONS = {
    "epsilon_greedy": {"epsilon": 0.5},
    "gaussian_noise": {"std": 0.7},
    "ornstein_uhlenbeck": {"std": 0.7, "theta": 0.5, "time_step": 0.25},
}
# These are roots, so they are compared through whole agents.
IN_AGENTS = {
    "dqn": {"warmup_steps": 40},
    "pqn": {"type": "pqn", "rollout_steps": 40, "batch_size": 20, "optimizer": {"type": "sgd"}},
}
TEAMS = {"vdn": {}, "qmix": {}, "qtran": {"variant": "alt"}, "had3qn": {}}
# The backends are compared in tests/agents/test_team_policies.py.
TEAM_POLICIES = ("ippo", "mappo", "happo")
DISTRIBUTIONS = {"normal": {}, "squashed_normal": {}, "beta": {}}
ADVANTAGES = {"gae": {}, "vtrace": {"max_ratio": 2}}
POLICIES = {
    "ppo": {"type": "ppo", "rollout_steps": 40, "epochs": 2},
    "a2c": {"type": "a2c"},
    "impala": {"type": "impala", "rollout_steps": 40},
    "sac": (SAC := {"type": "sac", "network": dense(8), "batch_size": 8, "warmup_steps": 60}),
    "tqc": SAC | {"type": "tqc", "quantiles": 5},
    # Adam would blow rounding errors up wherever a batch norm makes a bias's gradient zero.
    "crossq": SAC | {"type": "crossq", "optimizer": {"type": "sgd"}},
    "td3": SAC | {"type": "td3"},
    "ornstein_uhlenbeck": SAC
    | {"exploration": {"type": "ornstein_uhlenbeck"}, "act_on": "backend"},
}
# TensorFlow is compared on these in runs/test_compiled_loop.py, and in agents/test_control.py,
# test_on_policy.py and test_sac.py.
COMPILED_ELSEWHERE = {"dqn", "pqn", "qmix", "ppo", "a2c", "sac", "td3", "tqc", "crossq"}
# Each backend's update is checked by hand in test_offline.py.
OFFLINE = {"bc", "iql", "td3_bc"}
OTHERS = {"hindsight", "demonstrations", "dqfd", "target_sync"}
# Each runs on one backend only; see test_foreign.py.
FOREIGN = {"keras_layer", "torch_module"}


def test_every_component_is_covered():
    built_in = {kind.type_name for kind in registered() if kind.__module__.startswith("graphrl.")}
    assert built_in == {
        *LAYERS,
        *SCHEDULES,
        *OPTIMIZERS,
        *VALUES,
        *MEMORIES,
        *EXPLORATIONS,
        *IN_AGENTS,
        *TEAMS,
        *TEAM_POLICIES,
        *DISTRIBUTIONS,
        *ADVANTAGES,
        *POLICIES,
        *OFFLINE,
        *OTHERS,
        *FOREIGN,
    }


def test_every_field_has_a_description():
    for kind in registered():
        if kind.__module__.startswith("graphrl."):
            assert field_descriptions(kind).keys() == kind.model_fields.keys(), kind


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    fields, space = LAYERS[name]
    ComponentTest({"type": name} | fields, space).assert_backends_agree()


def test_statistics_while_collecting():
    ComponentTest({"type": "standardize"}, MIXED, mode="collect").assert_backends_agree()


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name, backend):
    test = ComponentTest(
        {"type": name} | SCHEDULES[name],
        floats(),
        method=lambda self, x: x * self.now(),
        backend=backend,
    )
    for test.executor.host.steps in (0, 4, 20):
        assert test([1])[0] == pytest.approx(test.component.at(test.executor.host.steps))


class Fit(Component, type=None):
    optimizer: Optimizer

    def create_variables(self, x):
        self.online, self.target = components.Dense(units=2), components.Dense(units=2)
        self.sync = components.TargetSync(rate=0.5)

    @graph_fn
    def __call__(self, x):
        def loss():
            error = self.online(x) - self.target(x)
            return ops.sum(error * error), None

        self.optimizer.minimize(loss, self.online)
        self.sync(self.online, self.target)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_and_target_sync(name):
    optimizer = {"type": name, "learning_rate": 0.1, "max_grad_norm": 1} | OPTIMIZERS[name]
    ComponentTest(Fit(optimizer=optimizer), floats(3)).assert_backends_agree()


class ValueLoss(Component, type=None):
    value: components.Value

    def create_variables(self, *spaces):
        self.head = self.value.make_head(ActionHead(sizes=[2, 3], dueling=True))

    @graph_fn
    def __call__(self, features, action, reward):
        chosen = self.value.predict(self.head, features).at(action)
        with graphrl.graph.without_gradients():
            following = self.value.bootstrap(self.head, -ops.stop_gradient(features), chosen).at(
                action
            )
        reward = ops.stop_gradient(reward)
        own = self.value.own_loss(self.head, features, chosen, Batch(None, action, None))
        return (
            self.value.loss(chosen, following, reward, ops.abs(reward)),
            own,
            self.value.distribution(self.head, features),
        )


@pytest.mark.parametrize("name", VALUES)
def test_value(name):
    loss = ValueLoss(value={"type": name} | VALUES[name])
    ComponentTest(loss, floats(6), MultiDiscrete([2, 3]), floats()).assert_backends_agree()


def test_dqfd():
    batch = Batch(
        None,
        MultiDiscrete([3, 3]),
        None,
        mask=Box(1, 1, (2, 3), bool),
        demonstrated=floats(),
        margin=unbounded(()),
    )
    ComponentTest(
        {"type": "dqfd"}, floats(2, 3), batch, method="margin_loss"
    ).assert_backends_agree()


@pytest.mark.parametrize("name", MEMORIES)
def test_memory(name, backend):
    space = Dict(mixed=MIXED, image=BYTES, flags=Box(0, 1, (13, 10), bool))
    check_against_a_list(name, space, 7, [[True, True, t % 2 > 0] for t in range(5)], backend)


def test_priorities(backend):
    check_priorities_against_an_array([(9, seed) for seed in range(8)], backend)


class Exploring(Component, type=None):
    exploration: components.Exploration

    def create_variables(self, actions, mask):
        self.exploration.prepare(Branches(actions))

    @graph_fn
    def __call__(self, actions, mask):
        return self.exploration(actions, mask)


def exploring(name, actions, mask, backend):
    part = Exploring(exploration={"type": name} | EXPLORATIONS[name])
    return ComponentTest(part, actions, mask, backend=backend, mode="collect")


def test_epsilon_greedy(backend):
    test = exploring("epsilon_greedy", MultiDiscrete([4, 4]), Box(0, 1, (2, 4), bool), backend)
    draws, rng = seeding.generator(0, "collect/uniform"), np.random.default_rng(0)
    for _ in range(12):
        greedy, masks = rng.integers(4, size=(5, 2)), rng.permuted(np.tri(4, dtype=bool), axis=1)
        masks = masks[rng.integers(4, size=(5, 2))]
        coins, shares = np.split(draws.random((5, 3), np.float32), [1], axis=1)
        expected = greedy.tolist()
        for env, branch in np.ndindex(5, 2):
            legal = [action for action in range(4) if masks[env, branch, action]]
            if coins[env] < 0.5:
                expected[env][branch] = legal[int(shares[env, branch] * len(legal))]
        assert test(greedy, masks).tolist() == expected


@pytest.mark.parametrize(
    ("name", "kept", "spread"), [("gaussian_noise", 0, 1), ("ornstein_uhlenbeck", 0.875, 0.5)]
)
def test_noise(name, kept, spread, backend):
    test, noise = exploring(name, Box(-1, 1, (2,)), None, backend), 0
    draws, rng = seeding.generator(0, "collect/normal"), np.random.default_rng(0)
    for actions in rng.uniform(-1, 1, (12, 5, 2)):
        noise = kept * noise + spread * draws.standard_normal((5, 2), np.float32)
        np.testing.assert_allclose(
            test(actions, None), (actions + 0.7 * noise).clip(-1, 1), atol=1e-5
        )


@pytest.mark.parametrize("method", ["explore", "perturb"])
@pytest.mark.parametrize("base", [components.Exploration, components.EpsilonGreedy])
def test_an_exploration_in_the_earlier_style_is_told_what_to_define(base, method):
    with pytest.raises(TypeError, match=rf"Mine.{method} .* __call__\(actions, mask\)"):
        types.new_class(
            "Mine", (base,), {"type": None}, lambda body: body.update({method: lambda *_: 0})
        )


def backends_for(name):
    return [x for x in installed_backends() if x != "tensorflow" or name not in COMPILED_ELSEWHERE]


@pytest.mark.parametrize("name", IN_AGENTS | TEAMS)
def test_in_an_agent(name):
    env = Crowd() if name in TEAMS else "CartPole-v1"
    # Adam would blow rounding errors up wherever a gradient is zero but for them.
    fields = (
        {"type": name, "optimizer": {"type": "sgd"}, "warmup_steps": 40} | TEAMS[name]
        if name in TEAMS
        else IN_AGENTS[name]
    )
    agents = [make_agent(env, backend, **fields) for backend in backends_for(name)]
    for agent in agents:
        assert graphrl.train(agent, env, 80).updates
        assert_same_weights(agents[0], agent, 1e-4)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name):
    def everything(self, outputs, others):
        first, second = self(outputs), self(others)
        action = self.sample(first)
        return (
            action,
            self.greedy(first),
            self.log_prob(second, 0.9 * action),
            self.entropy(first),
            self.kl(first, second),
        )

    space = Box(-1, 1, (4,))
    ComponentTest({"type": name}, space, space, method=everything).assert_backends_agree()


@pytest.mark.parametrize("name", ADVANTAGES)
def test_advantages(name):
    spaces = SPACES._replace(successor=Discrete(5))
    ComponentTest({"type": name} | ADVANTAGES[name], spaces).assert_backends_agree()


@pytest.mark.parametrize("name", POLICIES)
def test_in_a_policys_agent(name):
    agents = [
        make_agent("Pendulum-v1", backend, **POLICIES[name]) for backend in backends_for(name)
    ]
    for agent in agents:
        assert graphrl.train(agent, steps=80).updates
        assert_same_weights(agents[0], agent, 1e-4)

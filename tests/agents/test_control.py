"""TD3, TQC and CrossQ, and the layers that work differently in training."""

import gymnasium
import numpy as np
import pytest

import graphrl
from graphrl import BuildError, Component, SpecError, graph_fn, ops
from graphrl.components import SGD, Batch, Layer, Outcome
from graphrl.spaces import Box, Discrete
from graphrl.testing import ComponentTest
from tests.helpers import (
    MIXED_ACTIONS,
    Noise,
    assert_same_weights,
    dense,
    f32,
    floats,
    linear,
    make_agent,
    update_on,
)
from tests.runs.test_checkpoints import state_of
from tests.runs.test_export import runner

KINDS = ("td3", "tqc", "crossq")
SMALL = {"network": dense(8), "batch_size": 6, "warmup_steps": 30}
STEP = {"type": "sgd", "learning_rate": 1}
DROPOUT = {"type": "dropout", "rate": 0.25}


def test_two_updates_of_td3_by_hand(backend):
    fields = {"network": [], "critic_network": [], "optimizer": {"learning_rate": 0.01}}
    # So much noise always meets its limit of 0.5, as the draw of 0.7 in the paper's rule does.
    fields |= {"target_sync_rate": 0.005}
    fields |= {"target_noise": 1e6, "critic_optimizer": {"type": "sgd", "learning_rate": 0}}
    agent = make_agent((Discrete(1), Box(-1, 1)), backend, type="td3", **fields)
    agent.set_weights(
        {
            "online/policy/output/kernel": [[0]],
            "target/policy/output/kernel": [[np.arctanh(0.9)]],
            "online/critics/layers/0/kernel": [[[5], [4]], [[-9], [-6]]],
            "target/critics/layers/0/kernel": [[[2], [1]], [[0], [2]]],  # 3 and 2 at an action of 1
        }
    )
    state = np.zeros(6, np.int64)
    outcome = Outcome(f32(*[1] * 6), f32(*[0.9] * 5, 0), state)
    batch, before = Batch(state, np.zeros((6, 1), np.float32), outcome), agent.get_weights()

    is_up = graphrl.seeding.generator(0, "learn/normal").standard_normal(6, np.float32) > 0
    assert set(is_up[:5]) == {True, False}
    targets = np.append(np.where(is_up[:5], 2.8, 1 + 0.9 * 2 * 0.4), 1)
    values, _ = agent.executor.function("learn_with_values")(batch)
    np.testing.assert_allclose(values["td_errors"], targets[:, None] - [5, -9], atol=1e-5)
    for path, value in agent.get_weights().items():  # It was the critics' turn alone.
        np.testing.assert_array_equal(value, before[path], err_msg=path)

    assert update_on(agent, batch)[0]["policy_loss"] == pytest.approx(-5)
    after = agent.get_weights()
    # It climbs the first critic, although that is the higher. Adam's first step is its rate.
    assert after["online/policy/output/kernel"] == pytest.approx(0.01, rel=1e-4)
    for path in ("policy/output/kernel", "critics/layers/0/kernel"):
        moved = 0.995 * before[f"target/{path}"] + 0.005 * after[f"online/{path}"]
        np.testing.assert_allclose(after[f"target/{path}"], moved, atol=1e-6)
    assert update_on(agent, batch)[0]["policy_loss"] == pytest.approx(-5)


def test_tqc_by_hand(backend):
    fields = {"network": [], "critic_network": [], "quantiles": 3, "dropped_quantiles": 1}
    # With a deviation of 1 around 0, this draw has this density. So alpha * log(pi) is -0.2.
    draw = graphrl.seeding.generator(0, "learn/normal").standard_normal((1, 3), np.float32)[0]
    log_prob = np.sum(-(draw**2) / 2 - np.log(2 * np.pi) / 2 - np.log(1 - np.tanh(draw) ** 2))
    fields |= {"temperature": float(-0.2 / log_prob), "optimizer": STEP, "auto_scale": False}
    agent = make_agent((Discrete(1), Box(-1, 1, (3,))), backend, type="tqc", **fields)
    quantiles = np.array([[0, 2, 5], [2.5, 2, 3]])
    agent.set_weights(
        {
            "policy/output/kernel": np.zeros((1, 6)),
            "online/layers/0/kernel": np.zeros((2, 4, 3)),
            "target/layers/0/kernel": np.zeros((2, 4, 3)),
            "online/layers/0/bias": quantiles[:, None],
            "target/layers/0/bias": [[[4, 1, 9]], [[2, 3, 7]]],
        }
    )
    assert agent.action_value(0, np.zeros(3)) == pytest.approx(quantiles.mean())
    state, action = np.array([0]), np.zeros((1, 3), np.float32)
    metrics, _ = update_on(agent, Batch(state, action, Outcome(f32(1), f32(0.5), state)))

    errors = np.array([1.6, 2.1, 2.6, 3.1]) - quantiles[..., None]
    weights = np.abs(np.array([1, 3, 5])[:, None] / 6 - (errors < 0))
    huber = np.where(np.abs(errors) < 1, errors**2 / 2, np.abs(errors) - 0.5)
    assert metrics["critic_loss"] == pytest.approx((weights * huber).mean(), rel=1e-5)
    assert metrics["policy_loss"] == pytest.approx(
        -quantiles.mean() - metrics["temperature"] * metrics["entropy"], rel=1e-5
    )
    moved = quantiles + (weights * errors.clip(-1, 1)).sum(-1) / errors.size
    np.testing.assert_allclose(agent.get_weights()["online/layers/0/bias"][:, 0], moved, atol=1e-5)


def test_three_updates_of_crossq_match_ones_written_in_torch(backend):
    torch = pytest.importorskip("torch")
    fields = {"network": [], "critic_network": [], "temperature": 0.3, "auto_scale": False}
    fields |= {"optimizer": {"type": "sgd", "learning_rate": 0.1}}
    agent = make_agent((floats(3), Box(-1, 1, (2,))), backend, type="crossq", **fields)
    rng, draws = np.random.default_rng(0), graphrl.seeding.generator(0, "learn/normal")
    agent.set_weights(
        {k: rng.uniform(0.1, 0.5, x.shape) for k, x in agent.get_weights().items() if x.ndim}
    )
    w = {k: torch.tensor(x) for k, x in agent.get_weights().items() if x.dtype == np.float32}
    assert not any(path.startswith("target") for path in w)
    rows = [rng.uniform(-1, 1, (4, n)).astype(np.float32) for n in (3, 3, 2, 1)]
    outcome = Outcome(rows[3][:, 0], f32(0.9, 0.9, 0, 0.9), rows[1])
    state, following, action, reward = map(torch.tensor, rows)

    def norm(path, x, trains):
        mean, variance = w[f"{path}/mean"], w[f"{path}/variance"]
        if trains:
            w[f"{path}/mean"] = mean.lerp(x.detach().mean(0), 0.01)
            w[f"{path}/variance"] = variance.lerp(x.detach().var(0, correction=0), 0.01)
        given = (None, None) if trains else (mean, variance)
        affine = w[f"{path}/scale"], w[f"{path}/shift"]
        return torch.nn.functional.batch_norm(x, *given, *affine, trains, eps=1e-3)

    def policy(x, trains):
        x = norm("policy/network/1", x, trains)
        mean, log_std = (x @ w["policy/output/kernel"] + w["policy/output/bias"]).chunk(2, 1)
        plain = mean + log_std.exp() * torch.tensor(draws.standard_normal((4, 2), np.float32))
        log_prob = torch.distributions.Normal(mean, log_std.exp()).log_prob(plain)
        slope = torch.distributions.TanhTransform().log_abs_det_jacobian(plain, plain.tanh())
        return plain.tanh(), (log_prob - slope).sum(1)

    def critics(x, trains):
        x = torch.stack([norm(f"online/layers/0/copies/{i}", x, trains) for i in range(2)])
        return (x @ w["online/layers/1/kernel"] + w["online/layers/1/bias"])[..., 0]

    def descend(owners, loss):
        paths = [k for k in w if k.startswith(owners) and not k.endswith(("mean", "variance"))]
        own = [w[path].requires_grad_() for path in paths]
        for path, slope in zip(paths, torch.autograd.grad(loss(), own), strict=True):
            w[path] = (w[path] - 0.1 * slope).detach()

    def critic_loss():
        next_action, log_prob = policy(following, False)
        both = torch.cat([torch.cat([state, action], 1), torch.cat([following, next_action], 1)])
        now, then = critics(both, True).chunk(2, 1)
        soft = then.min(0).values - 0.3 * log_prob
        return ((now - (reward[:, 0] + torch.tensor(outcome.discount) * soft).detach()) ** 2).mean()

    def policy_loss():
        new_action, log_prob = policy(state, True)
        promised = critics(torch.cat([state, new_action], 1), False).min(0).values
        surplus = (2 - log_prob.detach()).mean()
        return (0.3 * log_prob - promised).mean() + w["log_temperature/log"] * surplus

    for update in (1, 2, 3):
        update_on(agent, Batch(rows[0], rows[2], outcome))
        descend("online", critic_loss)
        if update == 3:
            descend(("policy", "log_temperature"), policy_loss)
        else:
            draws.standard_normal((4, 2), np.float32)
    found = agent.get_weights()
    for path in (path for path in w if not path.startswith("delay")):
        np.testing.assert_allclose(found[path], w[path].detach(), atol=1e-4, err_msg=path)


class Trained(Component, type=None):
    """Gives a layer's outputs in a pass that trains it, and then in one that does not."""

    layer: Layer
    optimizer: SGD = SGD(learning_rate=0)

    @graph_fn
    def __call__(self, x):
        def loss():
            return ops.sum(outputs := self.layer(x)), outputs

        return self.optimizer.minimize(loss)[1], self.layer(x)


def test_batch_renorm_by_hand(backend):
    layer = {"type": "batch_renorm", "momentum": 0.5, "warmup_passes": 1, "epsilon": 1e-9}
    test = ComponentTest(Trained(layer=layer | {"max_scale": 2}), floats(2), backend=backend)
    trained, running = test([[-1, 0], [1, 14]])  # Plain batch norm, while it warms up.
    np.testing.assert_allclose(trained, [[-1, -1], [1, 1]], atol=1e-5)
    # The running means are now 0 and 3.5, and the deviations 1 and 5.
    np.testing.assert_allclose(running, [[-1, -0.7], [1, 2.1]], atol=1e-5)
    # The first column meets both limits. The second comes out as under the running statistics.
    np.testing.assert_allclose(test([[6, 3.5], [14, 13.5]])[0], [[3, 0], [7, 2]], atol=1e-5)


def test_dropout_by_hand(backend):
    x = np.arange(40, dtype=np.float32).reshape(5, 8)
    kept = graphrl.seeding.generator(0, "learn/uniform").random((5, 8), np.float32) >= 0.25
    found = ComponentTest(DROPOUT, floats(8), backend=backend)(x)
    np.testing.assert_allclose(found, x * kept / 0.75, rtol=1e-6)
    for mode in ("collect", "evaluate"):
        np.testing.assert_array_equal(ComponentTest(DROPOUT, floats(8), mode=mode)(x), x)


class PaidLater(gymnasium.Env):
    """The first action is paid for by the second step, which shows it. The best one is 1."""

    observation_space, action_space = floats(2), Box(-2, 2)

    def reset(self, seed=None, options=None):
        self.first = None
        return f32(0, 0), {}

    def step(self, action):
        if self.first is None:
            self.first = float(action[0])
            return f32(1, self.first), 0.0, False, False, {}
        return f32(0, 0), -((self.first - 1) ** 2), True, False, {}


NARROW = {"temperature": 0.02, "distribution": {"type": "squashed_normal", "initial_std": 0.2}}
LEARNING = {
    "td3": {"target_sync_rate": 0.5},
    "tqc": NARROW | {"target_sync_rate": 0.5, "quantiles": 5, "dropped_quantiles": 1},
    "crossq": NARROW | {"normalization": {"type": "batch_renorm", "momentum": 0.1}},
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_an_action_whose_reward_comes_later(kind):
    fields = {
        "network": [{"type": "dense", "units": 32, "activation": "tanh"}],
        "critic_network": dense(64),
        "optimizer": {"type": "sgd", "learning_rate": 0.01},
        "critic_optimizer": {"learning_rate": linear(0.04, 0, 500)},
        "batch_size": 64,
        "warmup_steps": 200,
    }
    agent = make_agent(env := PaidLater(), type=kind, **fields | LEARNING[kind])
    graphrl.train(agent, env, 500)
    assert agent.act(f32(0, 0), explore=False) == pytest.approx(1, abs=0.5)  # It starts at 0.


RESUMED = {
    "td3": {"critic_network": [*dense(8), DROPOUT, {"type": "batch_norm"}]},
    "tqc": {"quantiles": 4, "critics": 3, "memory": {"type": "prioritized", "capacity": 50}},
    "crossq": {"normalization": {"type": "batch_renorm", "warmup_passes": 5}, "n_step": 2},
}


@pytest.mark.parametrize("kind", KINDS)
def test_resuming_between_the_policys_steps_is_exact(kind, tmp_path):
    whole, first = (make_agent("Pendulum-v1", type=kind, **SMALL | RESUMED[kind]) for _ in "ab")
    graphrl.train(whole, steps=60)
    assert graphrl.train(first, steps=41).updates == 11
    first.save(tmp_path)
    graphrl.train(second := graphrl.Agent.load(tmp_path), steps=19)
    np.testing.assert_equal(state_of(second), state_of(whole))


@pytest.mark.parametrize("kind", KINDS)
def test_the_compiled_loop_agrees_with_single_steps_and_its_policy_exports(kind, tmp_path):
    # Adam would blow rounding errors up wherever a gradient is zero but for them.
    fields = SMALL | RESUMED[kind] | {"type": kind, "optimizer": {"type": "sgd"}}
    agents = [make_agent("graphrl/Pendulum-v1", each, **fields) for each in ("numpy", "tensorflow")]
    single, compiled = (graphrl.train(agent, steps=50, num_envs=2) for agent in agents)
    assert "loop" in agents[1].graph.entry_points
    assert compiled.updates == 20
    assert compiled.metrics == pytest.approx(single.metrics, rel=1e-3, abs=1e-5)
    assert_same_weights(*agents, 1e-4)
    graphrl.export(agents[1], tmp_path / "policy", "saved_model")
    seen = f32(0.6, -0.8, 3)
    found = runner("saved_model", tmp_path / "policy")({"observation": seen[None]})["action"]
    np.testing.assert_allclose(found[0], agents[1].act(seen, explore=False), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_windows_and_dict_spaces(kind):
    actions = MIXED_ACTIONS if kind == "crossq" else graphrl.spaces.Dict(a=Box(0, 1), b=Box(2, 5))
    env = Noise(graphrl.spaces.Dict(a=floats(2), b=Discrete(3)), actions, masks=kind == "crossq")
    fields = {"network": [{"type": "gru", "units": 4}, *dense(8)], "sequence_steps": 3, "n_step": 2}
    agent = make_agent(env, type=kind, **SMALL | fields)
    before = agent.get_weights()
    assert graphrl.train(agent, env, 36).updates == 6
    for path, value in agent.get_weights().items():
        assert (value != before[path]).any() or not path.endswith("kernel"), path


def test_replicas_take_delayed_steps_and_share_statistics(backend):
    fields = SMALL | {"type": "td3", "optimizer": {"type": "sgd"}, "critic_network": []}
    fields["network"] = [{"type": "batch_norm", "momentum": 1}]
    one = make_agent("Pendulum-v1", **fields)
    two = make_agent("Pendulum-v1", backend, **fields, execution={"replicas": 2})
    for agent in (one, two):
        assert graphrl.train(agent, steps=32).updates == 2
    ours, theirs = one.get_weights(), two.get_weights()
    path = "online/policy/network/0/mean"
    assert ours[path].all()
    np.testing.assert_allclose(theirs[path], ours[path], atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "space", "message"),
    [
        ({"type": "td3"}, Box(-np.inf, 1), "needs bounded actions"),
        ({"type": "td3"}, MIXED_ACTIONS, "td3 needs Box actions.*use sac"),
        ({"type": "tqc"}, Discrete(2), "tqc needs Box actions.*use sac"),
        ({"type": "tqc", "quantiles": 2}, Box(0, 1), "must be less than quantiles"),
        ({"type": "crossq", "target_sync_updates": 1}, Box(0, 1), "target_sync_updates"),
    ],
)
def test_what_cannot_work_is_refused(fields, space, message):
    with pytest.raises((BuildError, SpecError), match=message):
        make_agent((floats(1), space), **fields)

"""Learn and plot the returns of a safe and a risky arm: python plot_return_distribution.py [FILE]

It needs the `plot` extra.
"""

import sys

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from matplotlib.figure import Figure

import graphrl


def pay(arm, rng, size=None):
    """The safe arm pays about 1; the risky one about 5, or about -4 in a third of all pulls."""
    centre = np.where(rng.random(size) < 1 / 3, -4, 5) if arm else 1
    return centre + 0.5 * rng.standard_normal(size)


class TwoArms(gymnasium.Env):
    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, pay(action, self.np_random), True, False, {}


spec = {
    "type": "dqn",
    "value": {"type": "qr", "quantiles": 32, "kappa": 0},
    "exploration": {"epsilon": 1},
    "optimizer": {"learning_rate": {"type": "linear", "start": 0.01, "end": 0, "steps": 8000}},
}
agent = graphrl.Agent.from_spec(spec, TwoArms(), backend="numpy")
graphrl.train(agent, TwoArms(), steps=8000)
values, probabilities = agent.return_distribution(0)

figure = Figure(figsize=(7, 3.5), layout="constrained")
axes = figure.subplots()
for arm, name in enumerate(["safe", "risky"]):
    label = f"{name} arm, learned (mean {agent.q_values(0)[arm]:.1f})"
    line = axes.ecdf(values[arm], probabilities[arm], label=label)
    truth = pay(arm, np.random.default_rng(0), 10_000)
    axes.ecdf(truth, color=line.get_color(), linestyle=":", label=f"{name} arm, true")
axes.set(xlabel="Return", ylabel="Cumulative probability")
axes.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "return_distribution.png", dpi=110)

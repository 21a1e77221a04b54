"""Print what each team algorithm learns about a matrix game, beside its payoff.

It needs the `multiagent` extra.
"""

import graphrl
from graphrl.envs.games import MatrixGame

env = MatrixGame([[8, -12, -12], [-12, 0, 0], [-12, 0, 0]])
observations, _ = env.reset()


def cells(row):
    return " ".join(f"{value:6.2f}" for value in row)


for name in ("vdn", "qmix", "qtran", "qtran_alt", "had3qn"):
    agent = graphrl.Agent.from_spec(f"{name}_matrix", env, backend="numpy")
    graphrl.train(agent, env)
    choice = tuple(agent.act(observations, explore=False).values())
    print(f"\n{name} plays {choice} and earns {env.payoff[choice]:.0f}")
    print(f"{'payoff':>20}   {'learned joint value':>20}")
    for paid, learned in zip(
        env.payoff, agent.joint_q_values(observations, env.state()), strict=True
    ):
        print(f"{cells(paid)} | {cells(learned)}")
    for member, values in agent.q_values(observations).items():
        print(f"{member:>20} | {cells(values)}")

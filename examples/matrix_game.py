"""Print what each team algorithm learns about a matrix game, beside its payoff.

It needs the `multiagent` extra.
"""

import graphrl
from graphrl.components.environments import Matrix

game = Matrix(payoff=[[8, -12, -12], [-12, 0, 0], [-12, 0, 0]])
env = game.as_pettingzoo()
observations, _ = env.reset()


def cells(values):
    return " ".join(f"{value:6.2f}" for value in values)


for name in ("vdn", "qmix", "qtran", "qtran_alt", "had3qn"):
    agent = graphrl.Agent.from_spec(f"{name}_matrix", game, backend="numpy")
    graphrl.train(agent)
    row, column = map(int, agent.act(observations, explore=False).values())
    print(f"\n{name} plays {row, column} and earns {game.payoff[row][column]}")
    print(f"{'payoff':>20}   {'learned joint value':>20}")
    for paid, learned in zip(
        game.payoff, agent.joint_q_values(observations, env.state()), strict=True
    ):
        print(f"{cells(paid)} | {cells(learned)}")
    for member, values in agent.q_values(observations).items():
        print(f"{member:>20} | {cells(values)}")

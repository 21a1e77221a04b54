"""The papers' small team games over ten seeds: python -m benchmarks.games"""

import numpy as np

import graphrl
from graphrl.envs.games import PAYOFF, MatrixGame

SEEDS = range(10)
_SUMS = np.add.outer(range(3), range(3))
PAYOFFS = {"matrix": PAYOFF, "u0 + u1 - 5": _SUMS - 5, "u0 + u1 + 1": _SUMS + 1}


def trained(name: str, env: object, seed: int, **changes: str) -> graphrl.Agent:
    spec = graphrl.Algorithm.from_spec(name).to_spec() | changes
    agent = graphrl.Agent.from_spec(spec, env, backend="torch", seed=seed)
    graphrl.train(agent, env)
    return agent


def one_step(name: str, payoff: str, **changes: str) -> None:
    env, optimal, errors = MatrixGame(PAYOFFS[payoff]), 0, []
    for seed in SEEDS:
        agent = trained(name, env, seed, **changes)
        observations, _ = env.reset()
        choice = tuple(agent.act(observations, explore=False).values())
        optimal += env.payoff[choice] == env.payoff.max()
        errors.append(np.abs(agent.joint_q_values(observations, env.state()) - env.payoff).max())
    label = " ".join(f"`{text}`" for text in (name, *changes.values()))
    print(f"| {label} | {payoff} | {optimal} | {max(errors):.3f} |", flush=True)


def main() -> None:
    print("| Spec | Payoff | Optimal seeds of 10 | Largest error of a joint value |")
    print("| --- | --- | ---: | ---: |")
    for name in ("vdn", "qmix", "qtran", "qtran_alt"):
        one_step(f"{name}_matrix", "matrix")
    for mode in ("replay", "greedy"):
        for payoff in PAYOFFS:
            one_step("had3qn_matrix", payoff, mode=mode)
    for name in ("vdn_two_step", "qmix_two_step"):
        agents = (trained(name, None, seed) for seed in SEEDS)
        print(name, [graphrl.evaluate(agent, episodes=1).mean_return for agent in agents])


if __name__ == "__main__":
    main()

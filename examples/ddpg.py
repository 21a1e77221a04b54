"""A new algorithm, DDPG (Lillicrap et al. 2016), on any backend: python ddpg.py [BACKEND]

It shows how to write a whole algorithm. To solve a task, take its successor, the built-in "td3".
"""

import sys

import graphrl
from graphrl import Component, graph_fn, ops
from graphrl.components import Critics, Dense, Exploration, GaussianNoise, Sequential, bellman
from graphrl.graph import without_gradients


class Networks(Component, type=None):
    actor: Sequential
    critic: Critics

    def value(self, observation, action):
        return self.critic(self.critic.features(observation), self.critic.move(action))[0]


class DDPG(graphrl.OffPolicy):
    """A deterministic policy that climbs its critic."""

    units: int = 64
    exploration: Exploration = GaussianNoise(std=0.2)
    target_sync_updates: int = 1
    target_sync_rate: float = 0.02

    def assemble(self, space, branches):
        hidden = [Dense(units=self.units, activation="relu") for _ in range(2)]
        actor = Sequential(layers=[*hidden, Dense(units=branches.width, activation="tanh")])
        return Networks(actor=actor.clone(), critic=Critics.of([], hidden, branches, copies=1))

    def choose(self, observation, mask):
        return self.online.actor(observation)

    @graph_fn
    def loss(self, batch):
        reward, discount, following, _ = batch.outcome
        future = self.target.value(following, self.target.actor(following))
        error = bellman(reward, discount, future) - self.online.value(
            batch.observation, batch.action
        )
        action = self.online.actor(batch.observation)
        with without_gradients():  # The critic's weights are constants here; the action is not.
            promised = batch.mean(self.online.value(batch.observation, action))
        critic_loss = batch.weighted_mean(error * error)
        metrics = {"critic_loss": critic_loss, "mean_q": promised}
        return critic_loss - promised, (metrics, ops.abs(error)[:, None])


if __name__ == "__main__":
    spec = {
        "type": "ddpg",
        "discount": 0.95,
        "n_step": 3,
        "batch_size": 64,
        "update_every_steps": 2,
    }
    backend = sys.argv[1] if len(sys.argv) > 1 else "numpy"
    agent = graphrl.Agent.from_spec(spec, "Pendulum-v1", backend=backend)
    graphrl.train(agent, steps=5000)
    print(graphrl.evaluate(agent, episodes=10).mean_return)  # Random play: -1,200.

"""What agents learn from, against the plain list of steps that their environments took."""

from typing import NamedTuple

import gymnasium
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrl
from graphrl.spaces import Discrete
from tests.agents.test_on_policy import FROZEN, watched
from tests.helpers import batch_at, f32, floats, make_agent, records, stored


class Step(NamedTuple):
    """Observations rise by one in each step, and skip a number between episodes."""

    observation: int
    action: int
    reward: float
    ending: str
    place: int


class Script(gymnasium.Env):
    observation_space, action_space = floats(1), Discrete(3)

    def __init__(self, endings, start, log):
        self.endings, self.count, self.log = iter(endings), start, log

    def reset(self, seed=None, options=None):
        self.count, self.place = self.count + 1, 0
        return f32(self.count), {}

    def step(self, action):
        step = Step(self.count, action, self.count % 5, next(self.endings), self.place)
        self.log.append(step)
        self.count, self.place = self.count + 1, self.place + 1
        return f32(self.count), step.reward, step.ending == "end", step.ending == "cut", {}


def scripted(endings):
    log = []
    return [Script(own, 100 * i, log) for i, own in enumerate(zip(*endings, strict=True))], log


def run_of(steps, first, most, direction=1):
    """From a step on, at most so many of its episode that are among `steps`."""
    by_observation, run = {step.observation: step for step in steps}, [first]
    while len(run) < most and (step := by_observation.get(run[-1].observation + direction)):
        run.append(step)
    return run


def outcome_of(run):
    reward = sum(0.5**j * step.reward for j, step in enumerate(run))
    return reward, 0 if run[-1].ending == "end" else 0.5 ** len(run), run[-1].observation + 1


def endings(least):
    ending = st.sampled_from(["on", "on", "on", "on", "cut", "end"])
    return st.integers(1, 3).flatmap(
        lambda envs: st.lists(st.tuples(*[ending] * envs), min_size=least, max_size=20)
    )


def collected(endings, capacity, **fields):
    """An agent, and the steps that it should hold, by slot."""
    envs, log = scripted(endings)
    agent = make_agent(envs, discount=0.5, memory={"capacity": capacity}, **fields)
    graphrl.train(agent, envs, len(endings) * len(envs))
    by_slot = {number % capacity: step for number, step in enumerate(log)}
    held = [by_slot[slot] for slot in range(len(by_slot))]
    assert records(agent).observation[:, 0].tolist() == [step.observation for step in held]
    return agent, held


@settings(max_examples=25)
@given(endings(1), st.integers(3, 12), st.integers(1, 4))
def test_n_step_outcomes(endings, capacity, n):
    agent, held = collected(endings, capacity, n_step=n)
    batch = stored(agent)
    assert batch.action[:, 0].tolist() == [step.action for step in held]
    found = zip(*batch.outcome[:2], batch.outcome.observation[:, 0], strict=True)
    assert list(found) == [outcome_of(run_of(held, step, n)) for step in held]


@settings(max_examples=25)
@given(endings(1), st.integers(3, 20), st.integers(1, 3), st.integers(1, 4), st.integers(0, 3))
def test_windows(endings, capacity, n, length, burn_in):
    fields = {"sequence_steps": length, "burn_in_steps": burn_in, "n_step": n}
    agent, held = collected(endings, capacity, **fields | {"network": [{"type": "frame_stack"}]})
    batch, drawn = batch_at(agent, range(len(held)))
    windows, ahead = batch.observation, batch.outcome.observation
    seen = windows.observations.ravel()
    columns = seen[windows.rows], batch.action, *batch.outcome[:2], seen[ahead.rows]
    table = np.stack([column.reshape(length, -1) for column in columns], -1)
    for slot, step in enumerate(held):
        first = run_of(held, step, 1 + step.place % length, -1)[-1]
        first = step if first.place % length else first  # The window's start is overwritten.
        expected = [
            [x.observation, x.action, *outcome_of(run_of(held, x, n))]
            for x in run_of(held, first, length)
        ]
        assert table[drawn.real[:, slot] > 0, slot].tolist() == expected
        if burn_in:
            before = [x.observation for x in run_of(held, first, 1 + burn_in, -1)[:0:-1]]
            assert windows.burn_in[windows.started[:, slot], slot, 0].tolist() == before


@settings(max_examples=25)
@given(endings(9), st.integers(3, 9), st.integers(1, 5), st.sampled_from([None, 1, 3]))
def test_rollouts(endings, size, batch_size, length):
    envs, log = scripted(endings)
    fields = {"rollout_steps": size, "batch_size": batch_size, "epochs": 1, "network": []}
    if length:
        fields |= {"network": [{"type": "frame_stack", "frames": 1}], "sequence_steps": length}
    agent = make_agent(
        envs, type="ppo", discount=0.5, advantages={"decay": 1}, optimizer=FROZEN, **fields
    )
    agent.set_weights({"online/value_output/kernel": [[0]]})
    found = []
    for batch in watched(agent, envs, len(endings) * len(envs)).batches:
        seen = batch.observation.observations if length else batch.observation
        rows = np.stack([seen.ravel(), batch.action[:, 0], batch.assessment.value_target], 1)
        found += (rows if batch.share is None else rows[batch.share > 0]).tolist()
    assert len(found) == len(log) // size * size
    for start in range(0, len(found), size):
        rollout = log[start : start + size]
        expected = [
            [x.observation, x.action, outcome_of(run_of(rollout, x, size))[0]] for x in rollout
        ]
        assert sorted(found[start : start + size]) == sorted(expected)

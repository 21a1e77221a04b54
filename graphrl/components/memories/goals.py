"""Goal environments, in the form that Gymnasium-Robotics gives them."""

from collections.abc import Callable

import numpy as np

from graphrl import ops
from graphrl.components.memories.memory import EnvironmentMethods
from graphrl.components.memories.transitions import Transition
from graphrl.errors import BuildError, DataError
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Dict

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"

_ROUNDING = 1e-5


def check_goal_space(space: AnySpace) -> None:
    """Refuse observations in which an achieved goal cannot stand for the desired one."""
    entries = space.spaces if isinstance(space, Dict) else {}
    shapes = {entries[key].shape if key in entries else None for key in (ACHIEVED, DESIRED)}
    if None in shapes or len(shapes) > 1:
        raise BuildError(
            f'a hindsight memory needs observations with "{ACHIEVED}" and "{DESIRED}", '
            "as arrays of the same shape"
        )


class GoalRules:
    """What the environment says of goals [B, ...]. No `info` is stored, so it gets an empty one."""

    def __init__(self, methods: EnvironmentMethods, preprocess: Callable[[Tensor], Tensor]) -> None:
        if (compute_reward := methods("compute_reward")) is None:
            raise DataError(
                "a hindsight memory needs the environment's method "
                "compute_reward(achieved_goal, desired_goal, info)"
            )
        self._reward, self._terminated = compute_reward, methods("compute_terminated")
        self._preprocess = preprocess

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """The rewards [B], as they are learned from."""
        needs = (
            "for a hindsight memory, compute_reward must take a batch of goals and an empty info"
        )
        try:
            rewards = np.asarray(self._reward(achieved, desired, {}), np.float32)
        except (LookupError, TypeError, ValueError) as error:
            raise DataError(f"{needs}, but it raised {error!r}") from error
        if rewards.shape != achieved.shape[:1]:
            raise DataError(f"{needs}, but {len(achieved)} goals gave the shape {rewards.shape}")
        return np.asarray(self._preprocess(ops.constant(rewards)))

    def terminated(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Whether the goals end an episode [B]. Environments answer that for one at a time."""
        if (rule := self._terminated) is None:
            return np.zeros(len(achieved), bool)
        pairs = zip(achieved, desired, strict=True)
        return np.array([bool(rule(one, goal, {})) for one, goal in pairs], bool)

    def relabel(self, steps: Transition, rows: np.ndarray, goals: np.ndarray) -> None:
        """Give the steps whose flag in `rows` is set these goals and what follows, in place."""
        if not len(goals):
            return
        rewards, terminated = np.asarray(steps.reward), np.asarray(steps.terminated)
        achieved, ended = steps.next_observation[ACHIEVED], rows & terminated
        if self._terminated is None and ended.any():
            raise DataError(
                "an episode terminated, so a hindsight memory needs the environment's method "
                "compute_terminated(achieved_goal, desired_goal, info), to tell which goals end one"
            )
        # What ended for another cause than its goal, such as a fall, ends under any goal.
        terminated[ended] = ~self.terminated(achieved[ended], steps.observation[DESIRED][ended])
        terminated[rows] |= self.terminated(achieved[rows], goals)
        rewards[rows] = self.reward(achieved[rows], goals)
        steps.observation[DESIRED][rows] = steps.next_observation[DESIRED][rows] = goals

    def check(self, steps: Transition) -> None:
        """Refuse real steps whose rewards are not these, as new goals would then mislead."""
        achieved, goals = steps.next_observation[ACHIEVED], steps.next_observation[DESIRED]
        paid, expected = np.asarray(steps.reward), self.reward(achieved, goals)
        for row in np.flatnonzero(~np.isclose(paid, expected, _ROUNDING, _ROUNDING)):
            # The step may have set a new goal, and rounding to float32 may cross a threshold.
            found = [
                self.reward(*_neighbours(achieved[row], goal))
                for goal in (goals[row], steps.observation[DESIRED][row])
            ]
            reward = paid[row]
            if not any(x.min() - _ROUNDING <= reward <= x.max() + _ROUNDING for x in found):
                raise DataError(
                    f"a step paid {reward:g}, but compute_reward gives {expected[row]:g} for its "
                    "goals; a hindsight memory needs them equal, so a wrapper that changes rewards "
                    "or goals needs a compute_reward of its own"
                )


def _neighbours(achieved: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of goals: these two, and the same a rounding error nearer and further apart."""
    if achieved.dtype.kind != "f":
        return achieved[None], goal[None]
    nudge = np.sign(goal - achieved) * 4 * np.spacing(np.maximum(np.abs(achieved), np.abs(goal)))
    return np.stack([achieved, achieved + nudge, achieved - nudge]), np.stack([goal] * 3)

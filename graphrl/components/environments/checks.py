"""A trial step, which finds an environment's mistakes once, so that no later step has to look."""

import math
from typing import Any

import numpy as np

from graphrl import ops, spaces, tree
from graphrl.components.environments.episodes import ALONE, Episodes, Player, View, is_stuck
from graphrl.errors import BuildError, DataError
from graphrl.graph import Builder, EntryPoint
from graphrl.graph.provenance import origin_of, tag
from graphrl.spaces import AnySpace, Box
from graphrl.spaces.codec import MASK_KEY
from graphrl.spaces.reading import Reader
from graphrl.tree import Tree

_COUNT = 13
"""The trial's batch size, which other axes are unlikely to share."""


def check(episodes: Episodes) -> Box | None:
    """Raise `BuildError` if the environment breaks a rule; return the space of its global state."""
    trial, builder = _Trial(episodes), Builder(episodes.environment, seed=0)
    builder.add("trial", EntryPoint(trial.run, (), "learn"))
    if builder.graph.variables:
        paths = ", ".join(builder.graph.variables)
        raise BuildError(f"{trial.name} has variables ({paths}); keep what changes in its state")
    return trial.state_space


def _form(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return f"{value!r:.60}"
    batch = value.shape[:1] == (_COUNT,)
    return f"{value.dtype}[{', '.join(['B'] * batch + list(map(str, value.shape[batch:])))}]"


def _forms(values: Tree) -> dict[str, str]:
    return {key: _form(x) for key, x in tree.keyed_leaves(values).items()}


def _text(values: Tree) -> str:
    return ", ".join(f"{key}: {x}" if key else x for key, x in _forms(values).items()) or "nothing"


def _is_batch(value: Any, shape: tuple[int, ...] | None = None) -> bool:
    """Whether a value is a batch of tensors of this shape, or of any."""
    if not isinstance(value, np.ndarray) or value.shape[:1] != (_COUNT,):
        return False
    return shape is None or value.shape[1:] == shape


def _first_action(player: Player, view: View) -> Tree:
    """The first legal choices, and the middle of each range."""
    branches = player.codec.branches
    rows = np.zeros((_COUNT, branches.width), branches.dtype)
    for part in branches.parts:
        if part.branches is not None and view.mask is not None:
            rows[:, part.columns] = np.asarray(view.mask)[:, part.branches].argmax(-1)
    return branches.members(ops.constant(rows))


def _followed(values: Tree) -> Tree:
    """Marked as tensors for the builder, which would take a fixed start for a constant."""
    return tag(values, origin_of(values))


class _Trial:
    def __init__(self, episodes: Episodes) -> None:
        self.episodes, self.environment = episodes, episodes.environment
        self.name = type(self.environment).__name__
        self.state_space: Box | None = None

    def run(self) -> None:
        for player in self.episodes.players.values():
            self._check_mask_space(player)
        start = self.episodes.start(_COUNT)
        state = _followed(start.environment)
        if not (found := tree.leaves(state)) or not all(map(_is_batch, found)):
            raise self._wrong("reset", "tensors whose first axis has `count` rows", state)
        self._check_shown(state)
        actions = {}
        for agent, view in self.episodes.views(start).items():
            self._check_has_action(view)
            actions[agent] = _followed(_first_action(self.episodes.players[agent], view))
        result = self.environment.step(state, actions if self.episodes.team else actions[ALONE])
        if type(result) not in (tuple, list) or len(result) != 3:
            raise self._wrong("step", "the state, the reward and `terminated`", result)
        following, reward, terminated = result
        if _forms(following) != _forms(state):
            raise self._wrong("step", f"a state like that of reset ({_text(state)})", following)
        is_by_agent = self.episodes.team is not None and isinstance(reward, dict)
        for value in self._by_agent("step", "a reward", reward) if is_by_agent else [reward]:
            if not isinstance(value, (int, float)) and not _is_batch(value, ()):
                raise self._wrong("step", "a reward of the shape [B]", value)
        if not isinstance(terminated, int) and not _is_batch(terminated, ()):
            raise self._wrong("step", "one `terminated` flag for each row, as bool[B]", terminated)
        self._check_shown(following)

    def _wrong(self, method: str, expected: str, got: Tree) -> BuildError:
        return BuildError(f"{self.name}.{method} must return {expected}, but returns {_text(got)}")

    def _by_agent(self, method: str, what: str, values: Tree) -> list[Tree]:
        agents = list(self.episodes.players)
        if not isinstance(values, dict) or set(values) != set(agents):
            raise self._wrong(method, f"a dict with {what} for each of {agents}", values)
        return [values[agent] for agent in agents]

    def _check_mask_space(self, player: Player) -> None:
        if player.has_mask:
            given = sum(math.prod(x.shape) for x in tree.leaves(player.observed[MASK_KEY]))
            if given != (needed := player.codec.branches.sizes.sum()):
                raise BuildError(
                    f"the {MASK_KEY} of {self.name} needs {needed} flags, one for each choice in "
                    f"{player.codec.action_space}, but its space has {given}"
                )

    def _check_has_action(self, view: View) -> None:
        if view.mask is not None:
            stuck = is_stuck(view.mask)
            if ops.any(stuck if view.present is None else stuck & view.present):
                raise BuildError(f"{self.name}.reset gives a state with no legal action")

    def _check_shown(self, state: Tree) -> None:
        """Check all that is computed from a state."""
        self._check_observation(self.environment.observation_space, self.environment.observe(state))
        if (team := self.episodes.team) is None:
            return
        if (present := team.present(state)) is not None:
            for flags in self._by_agent("present", "flags", present):
                if not _is_batch(flags, ()):
                    raise self._wrong("present", "bool[B] for each agent", present)
        if (shared := team.global_state(state)) is not None:
            if not _is_batch(shared):
                raise self._wrong("global_state", "one tensor with a batch axis", shared)
            dtype = np.uint8 if np.asarray(shared).dtype == np.uint8 else np.float32
            self.state_space = spaces.unbounded(shared.shape[1:], dtype)

    def _check_observation(self, space: AnySpace, observation: Tree) -> None:
        expected, given = spaces.leaves(space), tree.keyed_leaves(observation)
        if set(given) != set(expected) or not all(
            _is_batch(given[key], leaf.shape) for key, leaf in expected.items()
        ):
            raise self._wrong("observe", spaces.describe(space, ("B",)), observation)
        for key, leaf in expected.items():
            try:
                Reader(leaf, key or "the observation")(np.asarray(given[key]))
            except DataError as error:
                raise BuildError(f"in what {self.name}.observe returns, {error}") from None

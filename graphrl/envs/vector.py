"""Gymnasium's vector environments, with any wrappers, in all three autoreset modes."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from graphrl.envs.adapters import Environments
from graphrl.envs.blaming import blame, checked_reset, refuse_old_gym
from graphrl.envs.layers import Proxy, is_ale_vector, layers
from graphrl.envs.masks import mask_method, with_mask_in_info
from graphrl.envs.scores import Ending, game_of
from graphrl.errors import DataError
from graphrl.notices import notice
from graphrl.spaces.codec import ALL_ROWS, MASK_KEY, Codec, Info, Infos, Observed, Step, take_rows
from graphrl.spaces.infos import masks_by_row, share_of


class Vectorized(Environments):
    """A vector environment. Its resets are told from its steps, and lost lives from lost games."""

    def __init__(self, env: VectorEnv[Any, Any, Any], codec: Codec) -> None:
        self.env, self.envs, self.codec, self.count = env, [env], codec, env.num_envs
        self._core = core = env.unwrapped
        # Vector environments of one class can share their metadata, so the attribute comes first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(core, "autoreset_mode", declared))
        self._masks = mask_method(env)
        self._plays_on = is_ale_vector(core)
        """Whether the step after a lost life is a real one, and not a reset."""
        self._records = any(isinstance(x, RecordEpisodeStatistics) for x in layers(env))
        self._guarded: list[_KeepsLast] | None = None
        if isinstance(core, SyncVectorEnv):
            self._guarded = [_KeepsLast(with_mask_in_info(inner)) for inner in core.envs]
        self._resetting: np.ndarray | None = None
        self._undecided: dict[int, Ending] = {}
        """The rows whose next step will show whether their game is over."""
        self._lost_lives: set[int] = set()
        self._has_said_masks_are_lost = False

    def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call `reset` or `step`, with guards around the environments inside for that long."""
        if self._guarded is None:
            return method(*arguments, **options)
        core: Any = self._core
        core.envs, own = self._guarded, core.envs
        try:
            return method(*arguments, **options)
        finally:
            core.envs = own

    def _encode(self, observations: Any, info: Infos) -> Observed:
        infos = masks_by_row(info, self.count)
        if self._masks is not None:
            pairs = zip(self._masks(), infos, strict=True)
            infos = [x if x.get(MASK_KEY) is not None else {MASK_KEY: mask} for mask, x in pairs]
        try:
            return self.codec.encode(observations, infos)
        except DataError as error:
            rows = list(iterate(self.env.observation_space, observations))
            raise self._blame(error, lambda i: self.codec.encode([rows[i]], [infos[i]])) from None

    def _blame(self, error: DataError, encode_row: Callable[[int], object]) -> DataError:
        return blame(error, [self.env] * self.count, encode_row)

    def reset(self, seed: int) -> Observed:
        self._resetting, self._undecided, self._lost_lives = None, {}, set()
        observations, info = self._call(checked_reset, self.env, seed)
        observed, core = self._encode(observations, info), self._core
        self._games = [game_of(share_of(info, row)) for row in range(self.count)]
        forgets = isinstance(core, AsyncVectorEnv) and not core.shared_memory
        if forgets and self.mode is AutoresetMode.NEXT_STEP:
            # Such a worker still makes a reset that was due before this one. Nothing tells where
            # one is due, but after any step it is due just where that step ended an episode.
            legal = self.codec.legal(observed.mask, self.count)
            done = self._advance(self.codec.branches.first_legal(legal))[3]
            self._resetting = done if done.any() else None
            observed = self._encode(*self.env.reset(seed=seed))
        return observed

    def _advance(self, actions: np.ndarray) -> tuple[Observed, Any, Any, np.ndarray, Infos]:
        """The observations, rewards, terminations, ends and infos of one step."""
        codec, batch = self.codec, self.codec.branches.decode_batch(actions)
        try:
            observations, rewards, terminated, truncated, info = self._call(self.env.step, batch)
        except ValueError as error:
            refuse_old_gym(self.env, error)
            raise
        terminated = np.array(terminated, bool).reshape(self.count)
        done = terminated | np.asarray(truncated, bool).reshape(self.count)
        try:
            reward = codec.encode_rewards(rewards)
        except DataError as error:
            raise self._blame(error, lambda row: codec.encode_rewards([rewards[row]])) from None
        return self._encode(observations, info), reward, terminated, done, info

    def step(self, actions: np.ndarray) -> Step:
        observed, reward, terminated, done, info = self._advance(actions)
        step = Step(ALL_ROWS, observed, reward, terminated, done.nonzero()[0].tolist())
        if self.mode is AutoresetMode.NEXT_STEP:
            if self._resetting is None and not step.ended:
                return step
            return self._reset_next_step(step, done, info)
        if not step.ended:
            return step
        restarted, own = np.array(step.ended), [share_of(info, row) for row in step.ended]
        if self.mode is AutoresetMode.DISABLED:
            endings = list(map(Ending.of, own))
            options = (_Kept if self._records else dict)(reset_mask=done)
            observations, info = self._call(self.env.reset, options=options)
            observed, own = (
                self._encode(observations, info),
                [share_of(info, x) for x in step.ended],
            )
        else:
            # Without a final info, as in ale-py, the info itself tells of the episode that ended.
            endings = [Ending.of(x | x.get("final_info", {})) for x in map(dict, own)]
            endings = [x._replace(info=x.info.get("final_info", x.info)) for x in endings]
            step = step._replace(following=self._with_last(step, own))
            if self._plays_on:  # Its info is that of the next game, if one has begun.
                for position, row in enumerate(step.ended):
                    game, self._games[row] = self._games[row], endings[position].game
                    endings[position] = endings[position]._replace(game=game)
        over: dict[int, Ending] = {}
        for row, ending, following in zip(step.ended, endings, own, strict=True):
            self._settle(row, ending, following, over)
        return _scored(
            step._replace(restarted=restarted, first=take_rows(observed, restarted)), over
        )

    def _settle(self, row: int, ending: Ending, next_info: Info, over: dict[int, Ending]) -> None:
        """Enter the row in `over`, unless its game goes on."""
        if ending.goes_on(next_info):
            self._lost_lives.add(row)
            return
        # A recorder around ale-py's vector environment has counted only the last life.
        is_partial = self._plays_on and row in self._lost_lives
        over[row] = ending._replace(score=None) if is_partial else ending
        self._lost_lives.discard(row)

    def _reset_next_step(self, step: Step, done: np.ndarray, info: Infos) -> Step:
        resetting, self._resetting = self._resetting, done if step.ended else None
        undecided, self._undecided = self._undecided, {}
        over: dict[int, Ending] = {}
        for row, ending in undecided.items():
            self._settle(row, ending, share_of(info, row), over)
            if self._plays_on and row not in over and resetting is not None:
                resetting[row] = False
        for row in step.ended:
            ending = Ending.of(own := share_of(info, row))
            if ending.game is not None and own.get("lives"):
                self._undecided[row] = ending
            else:
                self._settle(row, ending._replace(game=None), {}, over)
        observed, starts = step.following, np.zeros(self.count, bool)
        if resetting is not None and resetting.any():
            rows, starts = np.flatnonzero(~resetting), resetting
            ended = np.flatnonzero(done[rows]).tolist()
            step = Step(
                rows, take_rows(observed, rows), step.reward[rows], step.terminated[rows], ended
            )
        if self._plays_on:  # The next action may count, so the next life begins at once.
            starts[list(self._undecided)] = True
        if len(restarted := np.flatnonzero(starts)):
            step = step._replace(restarted=restarted, first=take_rows(observed, restarted))
        return _scored(step, over)

    def _with_last(self, step: Step, infos: list[Info]) -> Observed:
        """The observations of a step in same-step mode, with the last ones where episodes ended."""
        finals = dict(zip(step.ended, infos, strict=True))

        def encode(rows: list[int]) -> Observed:
            observations = [finals[row]["final_obs"] for row in rows]
            return self.codec.encode(observations, [finals[x].get("final_info", {}) for x in rows])

        try:
            last = encode(step.ended)
        except DataError as error:
            raise self._blame(error, lambda row: row in finals and encode([row])) from None
        is_lost = self._masks is not None and last.mask is None
        if is_lost and not self._has_said_masks_are_lost and not step.terminated[step.ended].all():
            self._has_said_masks_are_lost = True
            problem = "in same-step mode, action_masks() cannot be called where an episode is cut"
            effect = "so that state's value counts all actions; next-step mode has no such gap"
            notice(f"{problem}, {effect}")
        return self.codec.replace_rows(step.following, np.array(step.ended), last)


def _scored(step: Step, over: dict[int, Ending]) -> Step:
    scores = {row: ending.score for row, ending in over.items()}
    return step._replace(scores=scores, infos={row: ending.info for row, ending in over.items()})


class _KeepsLast(Proxy):
    """Copies an episode's last observation, which `SyncVectorEnv` keeps across the next reset."""

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation, info = deepcopy(observation), dict(info)
            if MASK_KEY in info:
                info[MASK_KEY] = deepcopy(info[MASK_KEY])
        return observation, reward, terminated, truncated, info


class _Kept(dict[str, Any]):
    """Options that keep their `reset_mask`. A recorder that finds it gone clears all its rows."""

    def pop(self, key: str, default: Any = None) -> Any:
        return self.get(key, default)

"""What an environment says of its score, which its rewards and endings need not show."""

from typing import NamedTuple

import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics

from graphrl.envs.layers import AnyEnv, layers
from graphrl.spaces.codec import Info
from graphrl.spaces.team_codec import STATE_KEY


def recorded_return(info: Info | None) -> float | None:
    """The return that `RecordEpisodeStatistics`, or a wrapper like it, put in an info."""
    for entry in (info or {}).values():
        if isinstance(entry, dict) and "r" in entry and "l" in entry:
            return float(np.sum(entry["r"]))
    return None


def game_of(info: Info | None) -> int | None:
    """The frame at which an Atari game began. It stays the same when only a life is lost."""
    if not info or "episode_frame_number" not in info or "frame_number" not in info:
        return None
    return int(info["frame_number"]) - int(info["episode_frame_number"])


def find_recorder(env: AnyEnv) -> AnyEnv | None:
    """The innermost `RecordEpisodeStatistics`, which sees the rewards before any are scaled."""
    return next((x for x in layers(env)[::-1] if isinstance(x, RecordEpisodeStatistics)), None)


class Ending(NamedTuple):
    """The end of an episode, noted before the reset that shows whether the game goes on."""

    score: float | None
    game: int | None
    info: Info
    unrecorded_steps: int = 0
    """How many steps the recorder had counted, if the episode was ended outside it."""

    @classmethod
    def of(cls, info: Info | None, recorder: AnyEnv | None = None) -> "Ending":
        """From the info of an episode's last step."""
        # A reset may reuse the dict, and a team's global state is no part of it.
        info = {key: value for key, value in (info or {}).items() if key != STATE_KEY}
        score = recorded_return(info)
        if score is None and recorder is not None:
            so_far = float(np.sum(recorder.episode_returns))
            return cls(so_far, game_of(info), info, recorder.episode_lengths)
        return cls(score, game_of(info), info)

    def goes_on(self, next_info: Info | None, recorder: AnyEnv | None = None) -> bool:
        """Whether only a life was lost."""
        if self.game is not None:
            return self.game == game_of(next_info)
        return recorder is not None and 0 < self.unrecorded_steps <= recorder.episode_lengths

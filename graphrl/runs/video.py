"""Recording an agent's play."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from graphrl.agents import Agent
from graphrl.envs.layers import AnyEnv, Proxy
from graphrl.envs.making import Making, open_environments, rendering_env
from graphrl.errors import DataError
from graphrl.runs.evaluation import play
from graphrl.storage import replacing

_DEFAULT_FPS = 30


class _Rendered(Proxy):
    """An environment that hands a picture to a function after each step."""

    def __init__(self, env: AnyEnv, on_frame: Callable[[np.ndarray], None]) -> None:
        super().__init__(env)
        self._on_frame = on_frame

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._on_frame(self.env.render())
        return result


def record_video(agent: Agent, path: Path, env: str | None = None, seed: int | None = None) -> None:
    """Write one episode of `evaluate` to an MP4 file. `env` is an id; by default the spec's."""
    import cv2

    writers: list[cv2.VideoWriter] = []

    def on_frame(picture: np.ndarray) -> None:
        if picture.dtype != np.uint8:
            picture = (255 * picture).astype(np.uint8)
        if not writers:
            rate = rendering.metadata.get("render_fps", _DEFAULT_FPS)
            writers.append(
                cv2.VideoWriter(
                    str(draft), cv2.VideoWriter.fourcc(*"mp4v"), rate, picture.shape[1::-1]
                )
            )
            stack.callback(writers[0].release)
            if not writers[0].isOpened():
                raise DataError(f"cannot write a video to {path}; it should end in .mp4")
        writers[0].write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))

    if not path.parent.is_dir():
        raise DataError(f"cannot write a video to {path}: there is no folder {path.parent}")
    run, given = agent.live.choose(agent.spec.run, env)
    run = run if given is None else agent.live.recorded(run)
    with replacing(path) as draft, contextlib.ExitStack() as stack:
        rendering = stack.enter_context(
            rendering_env(run.env_id(), run.making, agent.algorithm.for_teams)
        )
        envs = stack.enter_context(
            open_environments(_Rendered(rendering, on_frame), agent.codec, 1, Making())
        )
        play(agent, envs, 1, seed, sample=None)

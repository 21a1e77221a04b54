"""Callbacks: code that runs at fixed points of training."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphrl.agents import Agent
from graphrl.agents.worker import Finished
from graphrl.components.batches import Batch
from graphrl.envs import EnvSource
from graphrl.runs.evaluation import Evaluation, evaluate
from graphrl.runs.info_numbers import InfoNumbers


class Callback:
    """Override the hooks that you need. One that is not overridden is never called."""

    def on_start(self, session: "Session") -> None:
        """Before the first step."""

    def on_update_start(self, session: "Session", batch: Batch) -> None:
        """Before an update, with its samples as NumPy arrays."""

    def on_update_end(
        self, session: "Session", batch: Batch, values: dict[str, np.ndarray]
    ) -> None:
        """After an update, with its metrics and its values for each sample, such as "td_errors"."""

    def on_episode_end(self, session: "Session", episode: Finished) -> None:
        """When a training episode has ended."""

    def on_evaluation(self, session: "Session", evaluation: Evaluation) -> None:
        """After an evaluation during training."""

    def on_log(self, session: "Session", metrics: dict[str, float]) -> None:
        """Every `run.log_every_steps`, with a row of metrics."""

    def on_end(self, session: "Session") -> None:
        """After the last step, also if a callback or a signal stopped the run."""


class Timer(NamedTuple):
    """An action for each multiple of some steps."""

    every_steps: int
    action: Callable[["Session"], object]
    pauses: bool = True
    """Whether training pauses there. Else the action waits for the next pause."""

    def next_after(self, steps: int) -> int:
        """The next multiple."""
        return (steps // self.every_steps + 1) * self.every_steps


class _Abandoned(BaseException):
    """Leaves a block of `Session.abandoned_on_signal`, past any `except Exception`."""


class Session:
    """One call of `train` or `train_offline`, as callbacks see it."""

    def __init__(self, agent: Agent, callbacks: Sequence[Callback]) -> None:
        self.agent, self._callbacks = agent, callbacks
        self.stopped = self.interrupted = self._can_abandon = False
        self.evaluation: Evaluation | None = None
        """The latest one."""
        self.timers: list[Timer] = []
        self.logged: dict[str, float] = {}

    def hooks(self, name: str) -> list[Callable[..., object]]:
        """The callbacks' methods of that name, where they are overridden."""
        default = getattr(Callback, name)
        return [
            getattr(c, name)
            for c in self._callbacks
            if getattr(type(c), name, default) is not default
        ]

    def notify(self, name: str, *arguments: object) -> None:
        """Call the hooks of that name."""
        for hook in self.hooks(name):
            hook(self, *arguments)

    def log(self, name: str, value: float) -> None:
        """Add a number to the next row of metrics."""
        self.logged[name] = float(value)

    def stop(self) -> None:
        """End training after the current step."""
        self.stopped = True

    def interrupt(self) -> None:
        """Stop for a signal: after the current step, or at once in work that may be abandoned."""
        self.stopped = self.interrupted = True
        if self._can_abandon:
            self._can_abandon = False
            raise _Abandoned

    @contextlib.contextmanager
    def abandoned_on_signal(self) -> Iterator[None]:
        """For long work that leaves the agent as it is: a signal ends it, and the run saves."""
        with contextlib.suppress(_Abandoned):
            try:
                self._can_abandon = True
                yield
            finally:
                self._can_abandon = False

    def every(self, steps: int, action: Callable[["Session"], object]) -> None:
        """Call `action(session)` whenever the agent's `run_steps` pass a multiple of `steps`."""
        if not steps >= 1:
            raise ValueError(f"the steps between two calls must be at least 1, got {steps}")
        self.timers.append(Timer(steps, action))


class Evaluate(Callback):
    """Evaluates every so many steps and at the end, and can stop the run at a target return."""

    def __init__(
        self,
        env: EnvSource = None,
        every_steps: int | None = None,
        episodes: int = 20,
        target_return: float | None = None,
    ) -> None:
        self.env, self.every_steps = env, every_steps
        self.episodes, self.target_return = episodes, target_return
        self._evaluated_at: int | None = None

    def on_start(self, session: Session) -> None:
        self._evaluated_at = None
        if self.episodes and self.every_steps is not None:
            session.every(self.every_steps, self._evaluate)

    def on_end(self, session: Session) -> None:
        if self.episodes and self._evaluated_at != session.agent.run_steps:
            self._evaluate(session)

    def _evaluate(self, session: Session) -> None:
        result = None
        with session.abandoned_on_signal():
            if not session.interrupted:
                result = evaluate(session.agent, self.env, self.episodes)
        if result is None:
            return
        self._evaluated_at, session.evaluation = session.agent.run_steps, result
        session.log("evaluation_return", result.mean_return)
        for agent, mean in result.mean_agent_returns.items():
            session.log(f"evaluation_return/{agent}", mean)
        session.log("evaluation_return_std", result.std_return)
        session.log("evaluation_length", float(np.mean(result.lengths)))
        numbers = InfoNumbers(session.agent.spec.run.log_info)
        for info in result.infos:
            numbers.add(info)
        for name, mean in numbers.take_means().items():
            session.log(f"evaluation_{name}", mean)
        session.notify("on_evaluation", result)
        if self.target_return is not None and result.mean_return >= self.target_return:
            session.stop()

"""The environments that an agent holds between calls of `train`."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from graphrl.algorithms import Algorithm
from graphrl.algorithms.run import Run
from graphrl.components.memories.memory import EnvironmentMethods
from graphrl.envs import Environments, EnvSource, Making
from graphrl.envs.layers import AnyEnv, members, method_of, overlap
from graphrl.envs.making import makes_copies, one_environment
from graphrl.envs.recipes import Origin, fingerprint, is_json
from graphrl.envs.watching import Watch
from graphrl.errors import DataError
from graphrl.spaces.codec import Codec


class Live:
    """The user's environment object, and the environments that training has left under way.

    While an agent runs on an object, its `spec.run.env` is None. `recorded` finds the id, if any.
    """

    def __init__(self) -> None:
        self.env: EnvSource = None
        """The object that the agent was last trained or built on."""
        self.surplus = 0
        """How far the last call went past its steps, as all environments step together."""
        self._origin: Origin | None = None
        self._named: tuple[str | None, dict[str, Any]] = None, {}
        """The id and options that the spec had before the object came."""
        self._envs: Environments | None = None
        self._key: object = None
        self._left: tuple[object, Watch] | None = None
        self._is_training = False
        self._twin: Run | None = None
        self._example: AnyEnv = None
        self._open, self._watching = ExitStack(), ExitStack()
        for stack in (self._open, self._watching):
            weakref.finalize(self, stack.close)

    def close(self) -> None:
        """Close the environments that were made from an id, and let go of the episodes."""
        self._envs = self._key = self._left = self._example = None
        self._watching.close()
        self._open.close()

    def adopt(self, run: Run, env: EnvSource) -> Run:
        """Make an object the agent's environment, and return the settings that go with that."""
        if self.env is None or run.env is not None:
            self._named = run.env, run.env_options
        if self.env is None or _identity(env) != _identity(self.env):
            self.env, self._origin = list(env) if isinstance(env, list) else env, Origin(env)
        return run.with_env(None, {})

    def choose(self, run: Run, env: EnvSource) -> tuple[Run, EnvSource]:
        """The settings and the object that a call's `env` stands for. With an id there is none."""
        on_object = self.env is not None and run.env is None
        if env is None:
            return run, self.env if on_object else None
        if isinstance(env, str):
            return (run.with_env(*self._named) if on_object else run).changed(env=env), None
        return run, env

    def recorded(self, run: Run) -> Run:
        """The settings to save. They have an id only if it makes the environment that is used."""
        if run.env is None and self._origin is not None:
            return run.with_env(*self._origin.recipe() or (None, {}))
        return run if is_json(run.env_options) else run.with_env(None, {})

    def for_evaluation(self, run: Run, env: EnvSource) -> tuple[Run, EnvSource]:
        """Like `choose`, but never an object that is being trained on."""
        run, given = self.choose(run, env)
        has_state = given is not None and not makes_copies(given)
        if not self._is_training or not has_state or not overlap(given, self.env):
            return run, given
        self._twin = self._twin or self.recorded(run)
        if env is not None or self._twin.env is None:
            advice = "pass another one, as in graphrl.Evaluate(another_env, ...)"
            raise ValueError(
                f"evaluating during training needs an environment of its own; {advice}"
            )
        return self._twin, None

    def check_is_apart(self, envs: Environments) -> None:
        """Refuse environments for an evaluation if they are being trained on."""
        if self._is_training and self._envs and overlap(envs.envs, self._envs.envs):
            raise ValueError("a factory must make a new environment each time that it is called")

    @contextmanager
    def training(
        self, run: Run, env: EnvSource, codec: Codec, count: int | None
    ) -> Iterator[tuple[Run, Environments]]:
        """Yield the settings and environments for a call: those of the last, if they are meant."""
        run, given = self.choose(run, env)
        if given is not None and count is not None and not makes_copies(given):
            run, given = self.recorded(run), None
            if env is not None or run.env is None:
                advice = "pass a list or a vector environment"
                raise ValueError(f"num_envs makes copies from an id or a factory; {advice}")
        if given is None:
            key: object = run.env, fingerprint(run.env_options), count or run.num_envs
        else:
            key = _identity(given), count or run.num_envs if makes_copies(given) else 1
        key = key, fingerprint(run.wrappers), run.env_processes
        if self._envs is None or key != self._key:
            before = self._envs.count if self._envs else None
            if given is None:
                self.close()  # There may be room for only one set of them.
            with ExitStack() as stack:
                envs = stack.enter_context(run.open(given, codec, count))
                self.close()
                self._open.push(stack.pop_all())
            self._envs, self._key = envs, key
            self.surplus *= envs.count == before
        if given is None:
            self.env = self._origin = None
        else:
            run = self.adopt(run, given)
        self._is_training, self._twin = True, None
        try:
            yield run, self._envs
        finally:
            self._is_training = False

    def methods(self, spec: Algorithm) -> EnvironmentMethods:
        """Looks up the methods of whichever environment the agent has. It keeps none open."""
        look_up = weakref.WeakMethod(self._method)
        return lambda name: (method := look_up()) and method(spec.run, name)

    def _method(self, run: Run, name: str) -> Callable[..., object] | None:
        if self._example is None:
            source, making = self.env if run.env is None else run.env, run.making
            if self._envs is not None and self._envs.envs:  # These have their wrappers already.
                source, making = self._envs.envs[0], Making()
            if source is None:
                advice = "set run.env, or pass the object, as in graphrl.train(agent, env, steps=0)"
                raise DataError(f"the memory needs an environment, for its {name}; {advice}")
            self._example = self._open.enter_context(one_environment(source, making))
        return method_of(self._example, name)

    def leave_at(self, episodes: object) -> None:
        """Note that the environments stand at these episodes, until anyone's next step or reset."""
        self._watching.close()
        if self._envs is not None:
            self._left = episodes, (watch := Watch(self._envs.envs))
            self._watching.callback(watch.stop)

    def stands_at(self, episodes: object) -> bool:
        """Whether the environments are where they were left, so that they can just go on."""
        left = self._left
        return left is not None and left[0] is episodes and not left[1].played


def _identity(env: EnvSource) -> list[int]:
    return list(map(id, members(env)))

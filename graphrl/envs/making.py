"""Making environments from ids, and taking those that users made."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from graphrl.envs.adapters import Environments, EnvList, Vectorized
from graphrl.envs.atari import make_atari
from graphrl.errors import NotInstalledError, SpecError, import_extra, install_hint
from graphrl.spaces import AnySpace
from graphrl.spaces.codec import Codec
from graphrl.spec import unknown

EnvSource = Any
"""An id such as "CartPole-v1", a Gymnasium `Env` or a `VectorEnv`."""


def _registered_id(name: str) -> str:
    """The id as Gymnasium spells it, after loading the package that registers it."""
    namespace = name.lower().partition("/")[0]
    if namespace == "ale" or "noframeskip" in namespace:
        import_extra("ale_py", "atari")
    elif namespace == "minatar" and "MinAtar/Breakout-v1" not in gymnasium.registry:
        import_extra("minatar.gym", "minatar").register_envs()
    return next((known for known in gymnasium.registry if known.lower() == name.lower()), name)


def _make(name: str, count: int, options: Mapping[str, Any], stack: ExitStack) -> list[Any]:
    name = _registered_id(name)
    try:
        if name.startswith("ALE/"):
            return [stack.enter_context(closing(make_atari(name, count, options)))]
        return [stack.enter_context(closing(gymnasium.make(name, **options))) for _ in range(count)]
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        hint = (
            f"Box2D; {install_hint('box2d')}" if "box2d" in str(error).lower() else f"more: {error}"
        )
        raise NotInstalledError(f"{name} needs {hint}") from error
    except gymnasium.error.DeprecatedEnv as error:
        raise SpecError(str(error)) from error
    except gymnasium.error.Error as error:
        problem = unknown("environment", name, gymnasium.registry).partition("; choose")[0]
        advice = "If a package provides it, install that and import it first (in the CLI: --import)"
        raise SpecError(
            f"{problem.rstrip('.?')}. {advice}." if name not in gymnasium.registry else str(error)
        ) from error
    except TypeError as error:
        if not options:
            raise
        raise SpecError(str(error).partition(" was raised")[0], ("run", "env_options")) from error


def _spaces(env: Any) -> tuple[AnySpace, AnySpace]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    if not hasattr(env, "observation_space"):
        raise TypeError(f"expected an environment or its id, got {env!r:.60}")
    return env.observation_space, env.action_space


def spaces_of(source: EnvSource, options: Mapping[str, Any]) -> tuple[AnySpace, AnySpace]:
    """The observation and action space of one environment."""
    with ExitStack() as stack:
        return _spaces(_make(source, 1, options, stack)[0] if isinstance(source, str) else source)


@contextmanager
def open_environments(
    source: EnvSource, codec: Codec, count: int, options: Mapping[str, Any]
) -> Iterator[Environments]:
    """Yield environments for an agent. An id makes `count` of them, which are closed afterwards."""
    with ExitStack() as stack:
        envs = _make(source, count, options, stack) if isinstance(source, str) else [source]
        codec.check_same(*_spaces(envs[0]))
        if type(envs[0]) is SyncVectorEnv:
            # Stepping them directly is faster, and in same-step mode saves the last observation
            # of an environment that reuses its array, which SyncVectorEnv does not copy.
            envs = list(envs[0].envs)
        yield Vectorized(envs[0], codec) if isinstance(envs[0], VectorEnv) else EnvList(envs, codec)

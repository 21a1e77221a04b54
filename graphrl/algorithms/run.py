"""The part of a spec that says where and for how long to train."""

from contextlib import AbstractContextManager
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from graphrl.envs import Environments, EnvSource, Making, open_environments
from graphrl.envs.recipes import is_json
from graphrl.errors import SpecError
from graphrl.spaces.codec import Codec
from graphrl.spec import Spec


class Run(Spec, type=None):
    """Where and for how long a spec trains, unless the caller says otherwise."""

    env: str | None = None
    """The environment's id."""
    env_options: dict[str, Any] = {}
    """Keyword arguments for making it."""
    wrappers: list[dict[str, Any] | str] = []
    """From the inside out: each a wrapper class's name, or that as "type" beside its arguments."""
    num_envs: Annotated[int, Field(gt=0, le=2**16)] = 1
    """How many copies of it run side by side."""
    env_processes: Annotated[int, Field(ge=0, le=1024)] = 0
    """How many subprocesses share the copies of a slow environment. No result depends on this."""
    steps: NonNegativeInt = 100_000
    """Environment steps to train for, summed over the copies. Offline, each update is a step."""
    offline: bool | None = None
    """Commands train from the demonstrations alone. By default `bc`, `iql` and `td3_bc` do."""
    seed: NonNegativeInt = 0
    """The seed of everything random."""
    evaluate_every_steps: PositiveInt | None = None
    """Steps between evaluations, of which a run folder keeps the best policy."""
    evaluation_episodes: PositiveInt = 20
    """Episodes in each evaluation."""
    evaluate_by_sampling: bool = False
    """Evaluations draw from the policy, in place of taking its most likely action."""
    target_return: float | None = None
    """Stop once an evaluation's mean return reaches this."""
    log_every_steps: PositiveInt = 1000
    """Steps between rows of metrics."""
    log_info: list[str] = []
    """Numbers in the last info of each episode whose means are logged, beside `is_success`."""
    checkpoint_every_seconds: NonNegativeFloat = 300
    """Time between a run folder's checkpoints. There is also one at the start and at the end."""

    @field_validator("wrappers")
    @classmethod
    def _wrappers_are_named(cls, wrappers: list[dict[str, Any] | str]) -> list[dict[str, Any]]:
        spelt_out = [{"type": x} if isinstance(x, str) else x for x in wrappers]
        for position, wrapper in enumerate(spelt_out):
            if not isinstance(wrapper.get("type"), str):
                raise SpecError("must be the name of a wrapper class", (position, "type"))
            if not is_json(wrapper):
                advice = "for others, pass a function that makes the wrapped environment"
                raise SpecError(f"takes only arguments that JSON can hold; {advice}", (position,))
        return spelt_out

    @property
    def making(self) -> Making:
        """How this run's environments are made."""
        wrappers = [wrapper for wrapper in self.wrappers if isinstance(wrapper, dict)]
        return Making(self.env_options, wrappers, self.env_processes)

    @model_validator(mode="after")
    def _target_is_checked(self) -> Self:
        if self.target_return is not None and self.evaluate_every_steps is None:
            raise ValueError("target_return needs evaluate_every_steps")
        return self

    def env_id(self) -> str:
        """The environment's id, which must be set."""
        if self.env is None:
            problem = "there is no environment; set this key, or pass one"
            note = "an environment object is not saved with an agent, so pass it again"
            raise SpecError(f"{problem} ({note})", ("run", "env"))
        return self.env

    def changed(self, **changes: Any) -> "Run":
        """These settings with some changed; None leaves one as it is."""
        fields = self.fields()
        if self.env is not None and changes.get("env") not in (None, self.env):
            fields["env_options"] = {}  # They were meant for the other environment.
        return Run(**fields | {name: value for name, value in changes.items() if value is not None})

    def with_env(self, env: str | None, env_options: dict[str, Any]) -> "Run":
        """These settings for another environment; None stands for one that no id makes."""
        changes: dict[str, Any] = {"env": env, "env_options": env_options}
        return Run(**self.fields() | changes)

    def open(
        self, env: EnvSource, codec: Codec, count: int | None
    ) -> AbstractContextManager[Environments]:
        """The given environment, or `count` copies from an id; by default, this run's."""
        if env is not None and not isinstance(env, str):
            return open_environments(env, codec, count or self.num_envs, self.making)
        run = self.changed(env=env, num_envs=count)
        return open_environments(run.env_id(), codec, run.num_envs, run.making)

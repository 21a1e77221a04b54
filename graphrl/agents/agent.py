"""The agent: an algorithm that was built for an environment, on one backend."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphrl import demonstrations
from graphrl.agents import checkpoints
from graphrl.agents.actor import checked
from graphrl.agents.batches import Batches
from graphrl.agents.checkpoints import Folder
from graphrl.agents.fine_tuning import spec_for, start_from
from graphrl.agents.imitating import add_demonstrations, add_named_demonstrations, named_spaces
from graphrl.agents.learner import Learner
from graphrl.agents.live import Live
from graphrl.agents.own_loop import OwnLoop, check_info
from graphrl.agents.placement import Placement
from graphrl.algorithms import Algorithm, OffPolicy, building
from graphrl.components import FrameStack, Memory, Optimizer
from graphrl.components.memories.room import check_room
from graphrl.components.preprocessors.selection import check_selection
from graphrl.envs import EnvSource, inspect_environment
from graphrl.errors import DataError, SpecError
from graphrl.execution.choosing import Device
from graphrl.execution.executor import Executor
from graphrl.spaces import AnySpace
from graphrl.spaces.codec import Codec, Info, Infos
from graphrl.spaces.team_codec import MAX_JOINT_ACTIONS, TeamCodec
from graphrl.spec_files import SpecSource


class Agent:
    """Acts, remembers and learns. Make one with `Agent.from_spec`."""

    def __init__(
        self,
        spec: Algorithm,
        codec: Codec,
        backend: str = "auto",
        device: Device | None = None,
        env_stacks_frames: bool = True,
    ) -> None:
        codec = codec if spec.uses_global_state else codec.for_independent_agents()
        self.spec, self.codec, self.seed = spec, codec, spec.run.seed
        self.algorithm = algorithm = spec.clone()
        check_selection(algorithm.preprocessors, codec)
        self.builder = building.build(algorithm, codec, self.seed)
        self.graph = self.builder.graph
        stacks = [x.frames for x in algorithm.before_memory.walk() if isinstance(x, FrameStack)]
        self.memory_bytes = check_room(  # Before a framework is loaded.
            "memory.capacity" if isinstance(algorithm, OffPolicy) else "rollout_steps",
            algorithm.steps_memory,
            None if env_stacks_frames and not stacks else max(stacks, default=1),
        )
        self.executor = Executor(self.graph, backend, device or spec.device, spec.precision)
        self.placement = Placement(self.executor, algorithm)
        self.learner = Learner(self.placement)
        self.own_loop = OwnLoop(self.placement, self.learner.clock, codec)
        self._batches = Batches(self.placement, codec)
        self.live = Live()
        """The environments that it runs on. They are never saved."""
        algorithm.steps_memory.environment_method = self.live.methods(spec)
        self.episodes: dict[str, Any] | None = None
        """The episodes that `train` left under way."""
        self.mark: str | None = None
        """Names the run folder's checkpoint that this agent goes on from."""
        self.had_masks = False
        """Whether it was given action masks before it was saved."""

    @classmethod
    def from_spec(
        cls,
        spec: SpecSource | Algorithm,
        env: EnvSource = None,
        *,
        observation_space: AnySpace | None = None,
        action_space: AnySpace | None = None,
        state_space: AnySpace | None = None,
        backend: str = "auto",
        seed: int | None = None,
        weights: Folder | None = None,
    ) -> "Agent":
        """Build an agent.

        Args:
            spec: A dict, a JSON file, a shipped spec's name, or an algorithm such as `DQN(...)`.
            env: The environment to run on, its id, or a function that makes one. By default the
                spec's `run.env`. Without any, the spaces are those of the spec's demonstrations.
            observation_space: With `action_space`, in place of `env`.
            action_space: With `observation_space`, in place of `env`.
            state_space: With those two, for a team that has a global state.
            backend: "numpy", "torch", "tensorflow", or "auto" for the fastest one installed.
            seed: By default the spec's `run.seed`.
            weights: A checkpoint or run folder whose weights and statistics to start from. The
                clocks, the optimizers and the memory are new.
        """
        saved = {} if weights is None else checkpoints.read(weights)
        algorithm = spec_for(spec, saved) if saved else Algorithm.from_spec(spec).clone()
        algorithm.run = run = algorithm.run.changed(
            env=env if isinstance(env, str) else None, seed=seed
        )
        stacks_frames = False
        if all(x is None for x in (env, run.env, observation_space, action_space)):
            observation_space, action_space = named_spaces(algorithm) or (None, None)
        if observation_space is None or action_space is None:
            if observation_space is not action_space or (env is None and run.env is None):
                raise SpecError("give an environment, or both observation_space and action_space")
            source = run.env if env is None else env
            codec, stacks_frames = inspect_environment(source, run.making, algorithm.for_teams)
        elif algorithm.for_teams:
            codec = TeamCodec(observation_space, action_space, state_space)
        else:
            codec = Codec(observation_space, action_space)
        agent = cls(algorithm, codec, backend, None, stacks_frames)
        if env is not None and not isinstance(env, str):
            algorithm.run = agent.live.adopt(run, env)
        if weights is not None:
            start_from(agent, saved, weights)
        add_named_demonstrations(agent)
        return agent

    @classmethod
    def load(
        cls,
        folder: Folder,
        backend: str = "auto",
        *,
        spec: SpecSource | Algorithm | None = None,
        device: Device | None = None,
    ) -> "Agent":
        """The agent in a checkpoint, or in a run folder's latest one, on any backend.

        "auto" is the backend that saved it, if that is installed.
        `spec` stands in for the saved one, for an agent that wraps a model that JSON cannot hold.
        Keys that it omits keep their saved values.
        `device` is by default the spec's, but an agent from a GPU also loads where there is none.
        """
        return checkpoints.load(cls, checkpoints.read(folder), backend, spec, device)

    def save(self, folder: Folder, *, policy_only: bool = False) -> None:
        """Write a checkpoint, in place of any in that folder. The policy alone is much smaller."""
        if checkpoints.is_run(folder):
            raise DataError(f"{folder} is a run folder; save into a folder of its own")
        checkpoints.save(self, folder, policy_only, {})

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        """A copy has all that a checkpoint would, so it has no environment object."""
        spec = self.spec.clone()
        spec.run = self.live.recorded(spec.run)
        state = checkpoints.in_memory(checkpoints.content(self, False, {"mark": self.mark}))
        return checkpoints.load, (type(self), state, self.backend, spec)

    @property
    def uses_masks(self) -> bool:
        """Whether this agent has been given action masks."""
        return self.had_masks or self.codec.has_masks()

    def to_spec(self) -> dict[str, Any]:
        """The spec as JSON data, with defaults filled in, and an id only if that makes its env."""
        spec = self.spec.clone()
        spec.run = self.live.recorded(self.spec.run)
        return spec.to_spec()

    def close(self) -> None:
        """Close the environments that `train` made from an id. Deleting the agent does so too."""
        self.live.close()

    @property
    def backend(self) -> str:
        """The name of the backend that this agent learns on."""
        return self.executor.backend.name

    @property
    def steps(self) -> int:
        """How many environment steps this agent has observed."""
        return self.executor.host.steps

    @property
    def updates(self) -> int:
        """How many updates this agent has made."""
        return self.executor.host.updates

    @property
    def run_steps(self) -> int:
        """Its steps and its offline updates: what `run.steps`, schedules and logs count."""
        return self.executor.host.run_steps

    @property
    def parameter_count(self) -> int:
        """How many weights are trained."""
        return sum(
            variable.size for variable in self.graph.variables.values() if variable.trainable
        )

    def act(
        self, observation: Any, explore: bool = True, *, info: Info | None = None, state: Any = None
    ) -> Any:
        """A member of the action space. Pass the environment's `info` if it holds an action mask.

        An exploring action is to be followed by `observe`. Without exploring, each call is the next
        step of an evaluation episode, until `reset`. No action depends on a team's global `state`,
        but a recurrent critic remembers it for a later `state_value`.
        """
        return self.own_loop.act(observation, explore, info, state)

    def act_batch(
        self,
        observations: Any,
        explore: bool = False,
        *,
        info: Infos | None = None,
        starts: ArrayLike | None = None,
    ) -> Any:
        """An action for each of several environments, batched as a vector environment takes them.

        Args:
            observations: A list, or a batch as a vector environment gives it. A team takes a list
                of dicts, and gives one.
            explore: Act as in training. No step is stored.
            info: A vector environment's, or a list. It is needed only if it holds action masks.
            starts: For frame stacks and recurrent layers, flags the rows that begin an episode.
                The others go on from the last call, until `reset` or another number of rows.
        """
        return self._batches.act(observations, explore, info, starts)

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        *,
        info: Info | None = None,
        states: tuple[Any, Any] | None = None,
    ) -> None:
        """Store one step. `info` is the one that came with `next_observation`.

        For a team all are dicts by agent, and `states` is the global state before and after.
        """
        result = next_observation, reward, terminated, truncated, info
        self.own_loop.observe(observation, action, result, states)

    def reset(self, explore: bool = False) -> None:
        """Start a new evaluation episode or, with `explore`, a new episode of collecting."""
        self.own_loop.reset(explore)
        self._batches.reset(explore)

    def update(self, count: int = 1) -> dict[str, float]:
        """Make one update, or several, and return the last one's metrics.

        For an on-policy agent, each is all the epochs over the steps since it last learned.
        """
        if count < 1:
            raise ValueError(f"count must be at least 1, got {count}")
        self.learner.update_now(count)
        return dict(self.learner.metrics)

    def update_if_due(self) -> dict[str, float] | None:
        """Make the updates that the spec's schedule calls for by now; their metrics, if any."""
        return dict(self.learner.metrics) if self.learner.update_if_due() else None

    def q_values(self, observation: Any) -> Any:
        """The value of each action [actions].

        For composite actions [branches, most actions], padded with NaN. For a team, by agent.
        """
        return self._by_action(self._evaluate("q_values", observation))

    def return_distribution(self, observation: Any) -> tuple[Any, Any]:
        """Possible returns and their probabilities, laid out like `q_values` with one more axis."""
        values, probabilities = np.broadcast_arrays(
            *self._evaluate("return_distribution", observation)
        )
        return self._by_action(values), self._by_action(probabilities)

    def joint_q_values(self, observation: Any, state: Any = None) -> np.ndarray:
        """A team's value of each joint action, with an axis for each agent."""
        sizes = self.codec.branches.sizes.tolist()
        if not self.algorithm.for_teams or math.prod(sizes) > MAX_JOINT_ACTIONS:
            raise DataError(f"this needs a team with at most {MAX_JOINT_ACTIONS:,} joint actions")
        self.own_loop.check_states(state)
        actions = np.array(list(np.ndindex(*sizes)))
        return self._evaluate("joint_q_values", observation, actions, state=state).reshape(sizes)

    def state_value(self, observation: Any, state: Any = None) -> Any:
        """What the value function of IQL or of an on-policy agent makes of an observation.

        That is a float, or for a team a dict by agent.
        """
        self.own_loop.check_states(state)
        return self.codec.by_agent(self._evaluate("state_value", observation, state=state)[0])

    def action_value(self, observation: Any, action: Any) -> float:
        """What the critics make of an action: the lower of their values or, for TQC, the mean."""
        actions = self.codec.indices_for(action, self.own_loop.peek(observation).observed)
        return float(self._evaluate("action_value", observation, actions)[0])

    def action_probabilities(self, observation: Any, *, info: Info | None = None) -> Any:
        """How likely a stochastic policy takes each discrete action, laid out like `q_values`."""
        check_info(self.codec, info)
        legal = self.codec.legal(checked(self.codec.encode([observation], [info or {}])).mask, 1)
        return self._by_action(self._evaluate("action_probabilities", observation, legal))

    def _evaluate(self, name: str, observation: Any, *more: np.ndarray, state: Any = None) -> Any:
        if name not in (offered := self.algorithm.value_functions()):
            others = f"; this one has {', '.join(offered)}" if offered else ""
            raise DataError(f"a {self.algorithm.type_name} agent has no {name}{others}")
        actor = self.own_loop.peek(observation)
        actor.observed = self.codec.with_state(actor.observed, [state])
        return self.placement.acting(name, 1)(actor.episodes, *more)

    def _by_action(self, batch: np.ndarray) -> Any:
        return self.codec.by_action(np.array(batch[0]))

    def get_weights(self) -> dict[str, np.ndarray]:
        """Copies of the networks' weights and statistics, by the same paths on every backend."""
        parts = (part for part in self.graph.paths if isinstance(part, (Optimizer, Memory)))
        others = {variable for part in parts for variable in part.variables()}
        return self.executor.get(v for v in self.graph.variables.values() if v not in others)

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Set all or some of what `get_weights` returns."""
        self.executor.set(weights)

    def add_demonstrations(self, episodes: Iterable[demonstrations.Episode]) -> None:
        """Keep episodes in the memory for good. They must come before the agent's own steps."""
        add_demonstrations(self, episodes)


def check_is_agent(given: object) -> None:
    """Refuse a folder or a spec, which the commands take where functions take an agent."""
    if not isinstance(given, Agent):
        advice = "make one with Agent.load(folder) or Agent.from_spec(spec)"
        raise TypeError(f"expected an Agent, got {given!r:.60}; {advice}")

"""When updates are due, and how much each call of an algorithm's `update` is to learn from."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphrl.agents.placement import Placement
from graphrl.algorithms import OffPolicy, RolloutAlgorithm
from graphrl.components import Replay
from graphrl.components.memories.fragments import Held, cut, held, paste
from graphrl.components.memories.room import check_room, storages
from graphrl.errors import DataError, SpecError


class Clock:
    """A round of updates is due after each `every` steps."""

    def __init__(self, placement: Placement, every: int, per_round: int) -> None:
        self.placement, self.executor = placement, placement.executor
        self.host, self.memory = placement.executor.host, placement.algorithm.steps_memory
        self.every, self.per_round, self.due_at = every, per_round, every
        self.rounds_at_once = 1
        """How many rounds draw their batches before any of their priorities is written back."""

    def held(self) -> Held:
        """Which steps the memory holds."""
        return self.executor.call_on_host(held, self.memory)

    def take_due(self) -> int:
        """How many rounds have come due. They then count as done."""
        rounds = max(0, 1 + (self.host.steps - self.due_at) // self.every)
        self.due_at += rounds * self.every
        return rounds

    def fixed_amounts(self) -> list[int]:
        """What single calls of `update` learn from: any group of rounds, and one round."""
        return [rounds * self.per_round for rounds in dict.fromkeys((self.rounds_at_once, 1))]

    def calls_for(self, rounds: int) -> Sequence[int]:
        """How many calls with each of the `fixed_amounts` make so many rounds."""
        return divmod(rounds, self.rounds_at_once) if self.rounds_at_once > 1 else (rounds,)

    def amounts(self, rounds: int) -> list[int]:
        """The calls of `update` for so many rounds."""
        pairs = zip(self.fixed_amounts(), self.calls_for(rounds), strict=True)
        return [amount for amount, calls in pairs for _ in range(calls)]

    def by_hand(self, count: int) -> Iterator[int]:
        """The calls of `update` when a user asks for so many."""
        raise NotImplementedError

    def due_before_steps(self) -> int:
        """How many updates must still come before any step."""
        return 0

    def expect(self, environments: int) -> None:
        """Get ready for so many environments, or refuse them."""

    def make_room(self, steps: int) -> None:
        """See that so many more steps can be stored without losing any that must be kept."""

    def make_room_for_demonstrations(self, steps: int) -> None:
        """See that the memory takes so many in all, or refuse them."""
        raise NotImplementedError

    def _grow(self, key: str, capacity: int) -> None:
        """Give the memory more slots. If the machine has no room, the error names the key."""
        memory, executor = self.memory, self.executor
        check_room(key, memory, None, capacity)
        permanent, start, end = self.held()
        fragment = executor.call_on_host(cut, memory, start := start - permanent, end)
        self._resize(capacity)
        executor.set({memory.inserted.path: start})
        executor.call_on_host(paste, memory, fragment, fragment.previous)

    def _resize(self, capacity: int) -> None:
        tables = storages(self.memory, in_use_only=False)
        self.memory.capacity = capacity
        for storage in tables:
            storage.shape = (capacity, *storage.shape[1:])
        self.executor.clear(tables)
        self.placement.start_anew()

    def forget_due(self) -> None:
        """Count the rounds that the steps so far call for as done, if they can be made up for."""

    def after_failure(self) -> None:
        """Come back in step with the memory, after an update that was cut short."""

    def restart(self) -> None:
        """Go on from weights and clocks alone, with nothing in the memory."""
        self.due_at = self.host.steps + self.every

    def check_not_empty(self) -> None:
        """Refuse to update without a single step."""
        if not self.held().size:
            raise DataError("there is nothing to learn from yet; call observe first")

    def get_state(self) -> dict[str, Any]:
        """All that decides when updates are due."""
        return {"due_at": self.due_at}

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
        self.due_at = state["due_at"]


class ReplayClock(Clock):
    """Updates come at a set ratio to the steps, once the memory has warmed up."""

    def __init__(self, placement: Placement, algorithm: OffPolicy) -> None:
        super().__init__(placement, algorithm.update_every_steps, algorithm.updates_per_round)
        if algorithm.batch_size % (replicas := algorithm.execution.replicas):
            raise SpecError(f"must split evenly over {replicas} replicas", ("batch_size",))
        self.algorithm, self.spec_capacity = algorithm, algorithm.memory.capacity
        self.restart()

    def restart(self) -> None:
        self.executor.function("reset_target", on_host=True)()
        self.warm_at = self.host.steps + self.algorithm.steps_to_warm_up()
        """The step from which the memory is full enough to learn from."""
        self.forget_due()

    def forget_due(self) -> None:
        rounds = max(0, self.host.steps - self.warm_at) // self.every
        self.due_at = self.warm_at + self.every * (1 + rounds)

    def amounts(self, rounds: int) -> list[int]:
        if self.algorithm.is_prioritized:
            return super().amounts(rounds)
        return [rounds * self.per_round]  # One call draws the same batches as several would.

    def by_hand(self, count: int) -> Iterator[int]:
        self.check_not_empty()
        yield count

    def due_before_steps(self) -> int:
        imitation = self.algorithm.imitation
        left = 0 if imitation is None else imitation.pretrain_updates - self.host.updates
        return max(0, left)

    def make_room_for_demonstrations(self, steps: int) -> None:
        memory, own = self.memory, self.spec_capacity
        # Any other memory may have sized more than its tables by its capacity.
        if self.algorithm.is_offline and type(memory) is Replay:
            if steps + own > memory.capacity:  # It doubles, so that many additions stay linear.
                self._grow("demonstrations", max(steps, 2 * self.held().end) + own)
        elif steps + self.algorithm.run.num_envs > memory.capacity:
            problem = f"must leave room beside {steps:,} demonstrated steps"
            raise SpecError(problem, ("memory", "capacity"))

    def expect(self, environments: int) -> None:
        permanent = self.held().permanent
        if environments > self.memory.capacity - permanent:
            problem = f"must hold a step of all {environments} environments"
            raise SpecError(problem, ("memory", "capacity"))
        if self.algorithm.imitation is not None and not permanent:
            advice = 'set "file" or "minari", or call agent.add_demonstrations'
            raise SpecError(f"there are none; {advice}", ("demonstrations",))
        if self.algorithm.is_prioritized:
            self.rounds_at_once = max(1, environments // self.every)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"warm_at": self.warm_at, "capacity": self.memory.capacity}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.warm_at = state["warm_at"]
        if state.get("capacity", 0) > self.memory.capacity:
            self._resize(state["capacity"])


class RolloutClock(Clock):
    """Each `rollout_steps` steps are learned from in turn. Any more start the next rollout."""

    def __init__(self, placement: Placement, algorithm: RolloutAlgorithm) -> None:
        super().__init__(placement, algorithm.rollout_steps, algorithm.rollout_steps)
        self.used = algorithm.rollouts.used

    def unused(self) -> int:
        """How many steps have not been learned from."""
        return self.host.steps - self.due_at + self.every

    def _unused_in_memory(self) -> int:
        return self.held().end - int(self.executor.get([self.used])[self.used.path])

    def after_failure(self) -> None:
        self.due_at = self.host.steps - self._unused_in_memory() + self.every

    def by_hand(self, count: int) -> Iterator[int]:
        """The new steps or, if there are none, the latest again."""
        self.check_not_empty()
        end = self.held().end
        steps = self._unused_in_memory() or min(end, self.every)
        for _ in range(count):
            self.executor.set({self.used.path: end - steps})
            yield steps
        self.restart()

    def expect(self, environments: int) -> None:
        if environments > self.every:
            problem = f"must hold a step of all {environments} environments"
            raise SpecError(problem, ("rollout_steps",))

    def make_room(self, steps: int) -> None:
        while self.unused() + steps > self.memory.capacity:
            self._grow("the steps since the last update", 2 * self.memory.capacity)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"capacity": self.memory.capacity}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if state["capacity"] != self.memory.capacity:
            self._resize(state["capacity"])


def clock_for(placement: Placement) -> Clock:
    """The clock for a kind of algorithm."""
    if isinstance(algorithm := placement.algorithm, RolloutAlgorithm):
        return RolloutClock(placement, algorithm)
    assert isinstance(algorithm, OffPolicy)
    return ReplayClock(placement, algorithm)

"""Steps as windows of their episodes, for networks that remember."""

import numpy as np

from graphrl import tree
from graphrl.components.memories.records import Outcome, Windows
from graphrl.components.memories.transitions import Transitions
from graphrl.spaces import AnySpace, Branches

_SHARE_OF_MAX = 0.9


class Sequences(Transitions):
    """A ring whose episodes are cut into windows of `length` steps, the last one shorter.

    Slots here have the shape [..., T, B]: time, then the windows of one batch.
    """

    def __init__(
        self, capacity: int, space: AnySpace, branches: Branches, length: int, burn_in: int
    ) -> None:
        super().__init__(capacity, space, branches, linked=True)
        self.length, self.burn_in = length, burn_in
        self.predecessor, self.place, self.window_start = np.zeros((3, capacity), np.int64)

    def columns(self) -> dict[str, np.ndarray]:
        names = ("predecessor", "place", "window_start")
        return super().columns() | {name: getattr(self, name) for name in names}

    def link(self, number: int, slot: int, earlier: int | None) -> None:
        super().link(number, slot, earlier)
        self.predecessor[slot] = slot if earlier is None else earlier
        self.place[slot] = place = 0 if earlier is None else (self.place[earlier] + 1) % self.length
        self.window_start[slot] = self.window_start[earlier] if place else number

    def _chain(self, slots: np.ndarray, count: int) -> np.ndarray:
        """`count` steps from each slot on. The last of an episode repeats."""
        chain = [slots]
        for _ in range(count - 1):
            chain.append(self.successor.take(chain[-1]))
        return np.stack(chain, -2)

    def windows(self, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots of the windows that drawn steps lie in, and which of them are not padding."""
        number = self.window_start.take(drawn)
        is_kept = number >= self.added - self.capacity + self.permanent
        starts = np.where(
            number < self.permanent, number, np.where(is_kept, self.slot_of(number), drawn)
        )
        slots = self._chain(starts, self.length)
        real = np.ones(slots.shape, bool)
        real[..., 1:, :] = slots[..., 1:, :] != slots[..., :-1, :]
        return slots, real

    def history(self, slots: np.ndarray, ahead: int) -> Windows:
        """The observations of windows, of `ahead` steps after them, and of their burn-in."""
        first = slots[..., :1, :]
        later = self.next_observations(self._chain(first[..., 0, :], self.length + ahead - 1))
        axis = slots.ndim - 2
        observations = tree.map_leaves(
            lambda *x: np.concatenate(x, axis), self.observations(first), later
        )
        rows = np.arange(self.length * slots.shape[-1])
        windows = Windows(observations, np.tile(rows, (*slots.shape[:-2], 1)))
        if not self.burn_in:
            return windows
        chain, started = [first], []
        for _ in range(self.burn_in):
            earlier = self.predecessor.take(now := chain[-1])
            # A step that has been overwritten no longer leads here.
            started.append((earlier != now) & (self.successor.take(earlier) == now))
            chain.append(np.where(started[-1], earlier, now))
        burn_in = self.observations(np.concatenate(chain[:0:-1], -2))
        return windows._replace(burn_in=burn_in, started=np.concatenate(started[::-1], -2))

    def outcome_in(
        self, history: Windows, slots: np.ndarray, steps: int, discount: float
    ) -> Outcome:
        """What followed each step of the windows, with its observation among their history."""
        flat = as_rows(slots)
        reward, factor, last = self.returns(flat, steps, discount)
        spans = np.ones(flat.shape, np.int64)
        for _ in range(steps - 1):
            spans += flat != last
            flat = self.successor.take(flat)
        following = history._replace(rows=history.rows + spans * slots.shape[-1])
        return Outcome(reward, factor, following, self.next_masks(last))


def as_rows(by_step: np.ndarray) -> np.ndarray:
    """[..., T, B] as [..., T * B]."""
    return by_step.reshape(*by_step.shape[:-2], -1)


def window_priorities(errors: np.ndarray, real: np.ndarray) -> np.ndarray:
    """For a window's steps, a mix of their largest and mean error (Kapturowski et al. 2019)."""
    errors = errors.reshape(real.shape) * real
    mean = errors.sum(-2, keepdims=True) / real.sum(-2, keepdims=True)
    mix = _SHARE_OF_MAX * errors.max(-2, keepdims=True) + (1 - _SHARE_OF_MAX) * mean
    return np.broadcast_to(mix, real.shape)

"""Updates without an environment: an offline run, or the pretraining before an online one."""

from graphrl.agents.learner import Learner

ROUND_UPDATES = 50
"""One call makes so many. Schedules move between such rounds."""


class OfflineUpdates:
    """Makes so many more updates, with the same results however they are split up.

    Those of an offline run count as its steps. Pretraining comes before step 0, and does not.
    """

    def __init__(self, learner: Learner, updates: int, *, is_pretraining: bool) -> None:
        self.learner, self.host, self.is_pretraining = learner, learner.host, is_pretraining
        self.end = self.position() + updates

    def position(self) -> int:
        """How far the work has come."""
        return self.host.updates if self.is_pretraining else self.host.run_steps

    def advance(self, until: int) -> None:
        """Make some updates. They go past `until` only if their batches are drawn together."""
        learner, host, position = self.learner, self.host, self.position()
        if learner.algorithm.is_prioritized:
            size = learner.clock.per_round
            count = min(size - position % size, self.end - position)
        else:
            size = ROUND_UPDATES
            is_whole = not position % size and position + size <= until
            # Each other count would be compiled anew.
            count = size if is_whole and not learner.placement.is_watched else 1
        if self.is_pretraining:
            learner.update(count)
            return
        uncounted = host.updates - host.offline_updates
        host.offline_updates -= min(position % size, host.offline_updates)  # For the schedules.
        try:
            learner.update(count)
        finally:
            host.offline_updates = host.updates - uncounted

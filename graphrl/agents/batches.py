"""Acting in several of the user's environments at once."""

import numpy as np
from numpy.typing import ArrayLike

from graphrl.agents.actor import Actor, checked
from graphrl.agents.own_loop import check_info
from graphrl.agents.placement import Placement
from graphrl.errors import DataError
from graphrl.spaces.codec import Codec, Infos, take_rows
from graphrl.spaces.infos import masks_by_row
from graphrl.tree import Tree


class Batches:
    """Follows an episode in each row, apart from those of `act` and `train`. It stores nothing."""

    def __init__(self, placement: Placement, codec: Codec) -> None:
        self.placement, self.codec = placement, codec
        self._actors: dict[bool, Actor] = {}
        """By `explore`."""

    def reset(self, explore: bool) -> None:
        """Treat the next observations as first ones."""
        self._actors.pop(explore, None)

    def act(
        self, observations: Tree, explore: bool, info: Infos | None, starts: ArrayLike | None
    ) -> Tree:
        """See `Agent.act_batch`."""
        check_info(self.codec, info)
        if not (count := self.codec.count(observations)):
            raise DataError("the batch of observations is empty")
        infos = masks_by_row(info or {}, count)
        flags = np.zeros(count, bool) if starts is None else np.asarray(starts, bool)
        if len(infos) != count or flags.shape != (count,):
            raise DataError(f"info and starts need an entry for each of {count} observations")
        observed, actor = checked(self.codec.encode(observations, infos)), self._actors.get(explore)
        if actor is None or actor.count != count:
            actor = Actor(
                self.placement, "collect" if explore else "evaluate", observed, stores=False
            )
        else:
            actor.advance(observed)
            if len(rows := np.flatnonzero(flags)):
                actor.restart(rows, take_rows(observed, rows))
        self._actors[explore] = actor
        return self.codec.actions_for(actor.act(), observed)

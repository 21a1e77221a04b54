"""Atari games with the usual preprocessing (Mnih et al. 2015) and unclipped scores."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation


def make_atari(name: str, count: int, options: Mapping[str, Any]) -> Any:
    """Games in steps of four frames, as stacks [4, 84, 84]. Options are ale-py's vector env's."""
    if count == 1 and options.keys() <= {"render_mode"}:
        # The vector environment hands each step to a thread, which must then wait for a free core.
        game = gymnasium.make(name, frameskip=1, obs_type="grayscale", **options)
        return FrameStackObservation(AtariPreprocessing(game), 4, padding_type="zero")
    options = {"reward_clipping": False, "use_fire_reset": False, **options}
    if options.pop("episodic_life", False):
        # ale-py would restart the game at each lost life, so that no game is played to its end.
        options["life_loss_info"] = True
    return gymnasium.make_vec(name, count, **options)

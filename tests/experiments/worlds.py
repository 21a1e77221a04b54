"""An environment that workers know only if they import this module."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np

from graphrl.runs.metrics import logged_steps

NODES = {"first", "second"}


class Lights(gymnasium.Env):
    """Shows one of four lights at each of five steps. Naming it earns `prize`.

    It all but stops once the run in the folder `stalls` has logged 100 steps.
    """

    observation_space = gymnasium.spaces.Box(0, 1, (4,))
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, prize=1.0, fault=None, stalls=None, sign_in=None):
        self.prize, self.fault, self.stalls, self.sign_in = prize, fault, stalls, sign_in

    def _show(self):
        self.shown = self.np_random.integers(4)
        return np.eye(4, dtype=np.float32)[self.shown]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if self.sign_in:
            Path(self.sign_in, os.environ.get("NODE_NAME", str(os.getpid()))).touch()
            while "NODE_NAME" in os.environ and not {*os.listdir(self.sign_in)} >= NODES:
                time.sleep(0.05)  # Else the node that starts first might do all the runs.
        self.steps = 0
        return self._show(), {}

    def step(self, action):
        if self.fault == "raise":
            raise ZeroDivisionError("its own words")
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.stalls and logged_steps(Path(self.stalls)) >= 100:
            time.sleep(1)
        self.steps, reward = self.steps + 1, self.prize * (action == self.shown)
        return self._show(), reward, self.steps == 5, False, {}


gymnasium.register("Lights-v0", Lights)

SPEC = {
    "type": "dqn",
    "network": [{"type": "dense", "units": 16, "activation": "relu"}],
    "discount": 0.1,
    "warmup_steps": 50,
    "run": {"env": "Lights-v0", "steps": 200, "log_every_steps": 50},
}
OPTIONS = {"backend": "numpy", "imports": [__name__], "workers": 2}

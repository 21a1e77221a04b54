"""Installs the libraries that graphrl is timed beside."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
_PACKAGES = {
    "sb3": [
        "stable-baselines3",
        "sb3-contrib",
        "sbx-rl",
        "cpprb",
        "ale-py",
        "opencv-python-headless",
        "gymnasium[mujoco]",
        "box2d",
        "pygame-ce",
        "minatar",
        "minigrid",
    ],
    "tianshou": ["tianshou"],
    "rejax": ["rejax", "gymnax==0.0.9"],
    "d3rlpy": ["torch", "d3rlpy==2.8.1"],
    "benchmarl": ["torch", "benchmarl==1.5.2", "pettingzoo==1.25.0", "pygame"],
    "rllib": [
        "ray[rllib]",
        "torch",
        "--editable",
        f"{ROOT}[ray]",  # graphrl starts its Ray safely.
    ],
    "xuance": [
        "numpy<2",
        "gymnasium<1.3",
        "pettingzoo==1.25.0",
        "opencv-python-headless<4.12",
        "torch",
        "scipy",
        "PyYAML",
        "pygame",
        "tqdm",
        "pyglet==1.5.15",
        "tensorboard",
        "wandb",
        "imageio",
    ],
}


def peer_python(peer: str) -> str:
    """The interpreter of a peer's own environment, which is made on first use."""
    name = peer if peer in _PACKAGES else "sb3"
    folder = ROOT / "benchmarks" / ".peers" / name
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [python, "-m", "pip", "install", "-q", "-c", str(ROOT / "constraints.txt")]
        subprocess.run([*install, *_PACKAGES[name]], check=True)
        if name == "xuance":  # Its own list asks for torchvision, which brings another PyTorch.
            subprocess.run([*install, "--no-deps", "xuance==1.4.4"], check=True)
        (folder / "installed").touch()
    return python

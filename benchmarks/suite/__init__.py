"""How well the defaults learn, beside Stable-Baselines3's: `python -m benchmarks.suite`."""

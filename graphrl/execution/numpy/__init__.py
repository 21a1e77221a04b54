"""The NumPy backend, which is also the host."""

"""Layers without trainable weights, which prepare observations and rewards."""

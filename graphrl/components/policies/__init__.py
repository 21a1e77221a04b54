"""Stochastic policies, and what they are trained with."""

"""The agent: an algorithm that was built for some spaces, with its executor and its clock."""

from graphrl.agents.agent import Agent

__all__ = ["Agent"]

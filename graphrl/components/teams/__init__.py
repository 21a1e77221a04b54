"""Components for teams of agents. Tensors are laid out as [B, agents, ...]."""

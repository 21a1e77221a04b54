"""Training with samplers and replay shards in other processes, on Ray."""

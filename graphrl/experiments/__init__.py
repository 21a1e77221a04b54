"""Many runs: seeds, sweeps and searches, and the tables and figures that compare them."""

"""What a Q-network says about an action: an expected return, or a distribution."""

"""Speed and learning measurements. They are not part of the package."""

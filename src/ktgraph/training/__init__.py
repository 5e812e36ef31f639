"""From options to a delivered model: what `train`, `search` and `compare` share, and `train` itself."""

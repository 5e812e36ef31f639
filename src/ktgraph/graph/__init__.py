"""A training method as a value: nodes, edges, gates, losses and their files."""

"""Tables of trained graphs, and a player that runs a strategy against one."""

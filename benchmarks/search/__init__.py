"""How good the strategies are, and whether a search survives kills."""

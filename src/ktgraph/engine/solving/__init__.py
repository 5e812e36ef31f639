"""Nodes that are fitted in closed form."""

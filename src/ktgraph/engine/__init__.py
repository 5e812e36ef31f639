"""Trains any graphs, merged into one."""

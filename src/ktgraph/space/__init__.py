"""Sets of graphs to search."""

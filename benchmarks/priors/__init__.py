"""The searches over many tasks whose findings ktgraph ships."""

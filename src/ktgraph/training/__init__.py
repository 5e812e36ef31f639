"""Graphs, then a plan of passes, then one step function; and the runs that come out."""

"""Training without ktgraph, as public implementations do it."""

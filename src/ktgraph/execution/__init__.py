"""Runs the engine's jobs: in this process, in local workers, or on a Ray cluster."""

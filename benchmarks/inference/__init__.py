"""Finished models in other programs."""

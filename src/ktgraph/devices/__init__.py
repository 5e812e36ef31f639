"""The hardware that trains."""

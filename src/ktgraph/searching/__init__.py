"""A study's loop: strategies, finals and executors."""

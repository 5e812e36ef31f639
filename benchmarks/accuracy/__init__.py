"""What methods and searches score on real data."""

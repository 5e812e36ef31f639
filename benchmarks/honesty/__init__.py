"""Whether reported scores and suggestions can be believed."""

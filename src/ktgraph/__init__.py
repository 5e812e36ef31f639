"""Search for the way an image classifier is trained."""

"""What a finished run is for: labelling images, being scored, and being exported."""

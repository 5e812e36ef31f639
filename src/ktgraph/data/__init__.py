"""Reading images and their labels, and splitting them. Nothing here imports torch."""

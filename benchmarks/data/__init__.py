"""How well images are prepared and copies found."""

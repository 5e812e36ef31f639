"""How long things take, beside the plain way of doing them."""

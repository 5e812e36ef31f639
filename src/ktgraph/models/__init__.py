"""Networks, and their names. Only `registry` can be imported without torch."""

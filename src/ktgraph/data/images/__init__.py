"""From a file or an array to pixels."""

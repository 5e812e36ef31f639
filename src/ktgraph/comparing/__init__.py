"""Methods against label counts, over seeds, with the same splits and settings for all."""

"""Statistics over trial records and predictions. Nothing here loads torch."""

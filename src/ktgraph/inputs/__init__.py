"""What a node reads: pixels or features, drawn and augmented for each step."""

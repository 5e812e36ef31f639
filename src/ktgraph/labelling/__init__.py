"""Choosing images to label, taking their labels, and showing why a model answered as it did."""

"""Drawings, charts, the report and the page. Nothing here loads torch."""

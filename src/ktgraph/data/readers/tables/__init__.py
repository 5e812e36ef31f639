"""Label files: CSV and its relatives, workbooks and JSON lines."""

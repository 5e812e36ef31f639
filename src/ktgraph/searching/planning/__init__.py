"""What is settled before a search begins: its models, its space, its prior and its tasks."""

"""What the commands print: tables, plans, progress and prompts."""

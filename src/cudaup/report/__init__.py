"""All text, tables and JSON that people and programs read."""

"""The writers that make files."""

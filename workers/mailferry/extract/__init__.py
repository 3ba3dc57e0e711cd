"""Bytes in, records out. Nothing here does any I/O."""

"""Turns emailed files into records, once and whole."""

"""Times each source, format, writer, action and command beside its library used bare, and prints the ratios.

python -m tests.benchmarks.width [--rounds N] [--seed N] [NAME ...]

A name is a case, or a group: sources, formats, writers, actions or commands. A small input is many files of 20 rows,
and a large one is four files of mixed sizes. The two sides take turns, must produce the same, and are each given
their best round. Formats are timed in CPU seconds, and the rest by the clock.
"""

"""Fits the interpreter to work that comes in batches."""

import gc


def tune_for_batches() -> None:
    gc.freeze()
    gc.set_threshold(50_000)  # batches are many short-lived objects without cycles
    # Once glibc has freed a block this big, it reuses smaller ones instead of faulting each in afresh (mallopt(3)).
    bytes(8_000_000)


async def collect_garbage() -> None:
    """Libraries' errors end in cycles: too few objects to start a collection, but their frames hold whole batches."""
    gc.collect()

"""Other systems' queues."""

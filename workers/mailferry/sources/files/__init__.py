"""Mail on a disk."""

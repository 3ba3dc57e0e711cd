"""What travels between the workers, and to other systems."""

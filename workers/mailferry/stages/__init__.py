"""The four roles. They never import each other."""

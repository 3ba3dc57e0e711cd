"""Every option model, and reading them from the configuration file."""

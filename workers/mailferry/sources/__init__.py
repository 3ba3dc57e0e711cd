"""Where mail comes from: one module or folder for each protocol."""

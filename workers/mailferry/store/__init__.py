"""The ledger: its SQL and its migrations."""

"""The Postgres writer."""

"""Reaching a Postgres writer's own database."""

from mailferry.config.writers import PostgresOptions
from mailferry.store.database import Database
from mailferry.store.tls import verified
from mailferry.writers.clients import Clients, verifying_context


def database_for(options: PostgresOptions, clients: Clients) -> Database:
    if options.url is None or verified(url := options.url.reveal()) == clients.ledger.url:
        return clients.ledger

    def connect() -> Database:
        if options.ca_file:
            verifying_context(options.ca_file)  # names a file that cannot be used
        return Database(verified(url, options.ca_file), "the target database", clients.ledger.size)

    return clients.shared(("postgres", url, options.ca_file), connect)

"""Private Postgres and RabbitMQ, for running on one machine with nothing else installed."""

from mailferry.embedded.services import ServiceUrls, private_services

__all__ = ["ServiceUrls", "private_services"]

"""RabbitMQ, through FastStream."""

"""RabbitMQ, Redis, and their twins that run inside one process."""

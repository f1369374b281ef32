#!/bin/sh
# Run by compose.yaml. Makes the keys and passwords of a trial cluster, with a party for each folder in /cluster.
set -eu
if [ ! -e /cluster/admin/settings.json ]; then
  find /cluster -mindepth 2 -delete # what an interrupted first start left
  password=$(python -c 'import secrets; print(secrets.token_hex(24))')
  printf 'requirepass %s\nappendonly yes\nappendfsync always\ndir /data\n' "$password" >/servers/redis/redis.conf
  warifu init /cluster --broker amqp://rabbitmq:5672/%2F --redis "redis://:$password@redis:6379/0" \
    --workers "$(ls -d /cluster/worker-* | wc -l)" --gateways "$(ls -d /cluster/gateway-* | wc -l)" \
    --definitions /servers/rabbitmq/definitions.json
  # With definitions to load, RabbitMQ makes no guest account.
  echo 'load_definitions = /var/lib/rabbitmq/definitions.json' >/servers/rabbitmq/rabbitmq.conf
fi
chown -R 10001 /cluster/*
chown -R 999:999 /servers/*

# A trial cluster on one machine:
#   docker compose up --build --wait
#   docker compose run --rm producer
name: warifu

x-party: &party
  image: warifu
  pull_policy: never
  restart: unless-stopped
  depends_on:
    init: { condition: service_completed_successfully }
    rabbitmq: { condition: service_healthy }

services:
  rabbitmq:
    image: rabbitmq:4
    hostname: rabbitmq
    restart: unless-stopped
    volumes: [rabbitmq:/var/lib/rabbitmq]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 3s
      retries: 40

  # Makes every party's keys on the first start. Each party then sees its own volume alone.
  init:
    image: warifu
    build: .
    user: root
    network_mode: none
    command:
      - sh
      - -c
      - >-
        test -e /cluster/admin/settings.json
        || warifu init /cluster --broker amqp://guest:guest@rabbitmq:5672/%2F
        && chown -R warifu /cluster
    volumes:
      - coordinator:/cluster/coordinator
      - worker-1:/cluster/worker-1
      - worker-2:/cluster/worker-2
      - worker-3:/cluster/worker-3
      - gateway-1:/cluster/gateway-1
      - gateway-2:/cluster/gateway-2
      - gateway-3:/cluster/gateway-3
      - admin:/cluster/admin

  coordinator: { <<: *party, volumes: [coordinator:/party] }
  worker-1: { <<: *party, volumes: [worker-1:/party] }
  worker-2: { <<: *party, volumes: [worker-2:/party] }
  worker-3: { <<: *party, volumes: [worker-3:/party] }
  gateway-1: { <<: *party, volumes: [gateway-1:/party] }
  gateway-2: { <<: *party, volumes: [gateway-2:/party] }
  gateway-3: { <<: *party, volumes: [gateway-3:/party] }

  producer:
    <<: *party
    profiles: [producer]
    restart: "no"
    command: [python, /examples/producer.py]
    environment: { WARIFU_PROFILE: /profile }
    volumes: [admin:/profile:ro]

# No port is published, and nothing outside these containers reaches the broker by name.
networks:
  default: { internal: true }

volumes:
  rabbitmq:
  coordinator:
  worker-1:
  worker-2:
  worker-3:
  gateway-1:
  gateway-2:
  gateway-3:
  admin:

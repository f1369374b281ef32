# A trial cluster on one machine. No port is published.
#   docker compose up --build --wait
#   docker compose run --rm producer
name: warifu

x-server: &server
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  depends_on:
    init: { condition: service_completed_successfully }

x-party: &party
  <<: *server
  image: warifu
  pull_policy: never
  networks: [bus]
  depends_on:
    rabbitmq: { condition: service_healthy }
  healthcheck:
    test: [CMD-SHELL, "find /party/heartbeat -newermt '-20 seconds' | grep -q ."]
    interval: 3s
    start_period: 2m

services:
  init:
    image: warifu
    build: .
    user: root
    network_mode: none
    command: [sh, /first-start.sh]
    volumes:
      - rabbitmq:/servers/rabbitmq
      - redis:/servers/redis
      - admin:/cluster/admin
      - coordinator:/cluster/coordinator
      - worker-1:/cluster/worker-1
      - worker-2:/cluster/worker-2
      - worker-3:/cluster/worker-3
      - gateway-1:/cluster/gateway-1
      - gateway-2:/cluster/gateway-2
      - gateway-3:/cluster/gateway-3

  rabbitmq:
    <<: *server
    # RabbitMQ's data cannot skip a minor version, or go back one.
    image: rabbitmq:${RABBITMQ_VERSION:-4.2}
    hostname: rabbitmq
    user: "999:999"
    networks: [bus]
    environment: { RABBITMQ_CONFIG_FILE: /var/lib/rabbitmq/rabbitmq.conf }
    volumes: [rabbitmq:/var/lib/rabbitmq]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 3s
      start_period: 2m

  redis:
    <<: *server
    image: redis:${REDIS_VERSION:-7.4}
    user: "999:999"
    networks: [store]
    command: [redis-server, /data/redis.conf]
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q NOAUTH"]
      interval: 3s
      start_period: 2m

  coordinator: { <<: *party, volumes: [coordinator:/party], networks: [bus, store] }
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
    healthcheck: { disable: true }
    command: [python, /examples/producer.py]
    environment: { WARIFU_PROFILE: /profile }
    volumes: [admin:/profile]

networks:
  bus: { internal: true }
  store: { internal: true }

volumes: { rabbitmq: {}, redis: {}, admin: {}, coordinator: {}, worker-1: {}, worker-2: {}, worker-3: {},
           gateway-1: {}, gateway-2: {}, gateway-3: {} }

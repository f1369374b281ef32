# A fourth worker. Name this file from the first start on, since the number of workers cannot change later:
#   docker compose -f compose.yaml -f examples/compose.four-workers.yaml up --build --wait
services:
  init:
    volumes: [worker-4:/cluster/worker-4]
  worker-4:
    extends: { file: compose.yaml, service: worker-1 }
    volumes: [worker-4:/party]

volumes:
  worker-4:

# `docker compose up` trains the demo model, and serves it on http://127.0.0.1:8000 from two
# replicas. `docker compose --profile gpu up` adds a replica on a GPU, at port 8001.

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-replica: &replica
  <<: *locked-down
  build: {context: ., target: serve}
  depends_on:
    train: {condition: service_completed_successfully}
    store: {condition: service_healthy}
  environment:
    TCN_STATE_URL: redis://store:6379
    TCN_API_KEYS: ${TCN_API_KEYS:-}
    # Safe only while every port below is published on 127.0.0.1. Keys, if given, still apply.
    TCN_ALLOW_ANONYMOUS: "true"
    TCN_ALLOW_HOST: balancer,first,second,gpu  # as other containers, such as Prometheus, call them
    TCN_DRAIN_SECONDS: "2"  # for the balancer's checks to notice
  networks: [front, back]
  volumes: ["models:/models:ro"]
  tmpfs: [/tmp]
  stop_grace_period: 30s

services:
  train:
    build: {context: ., target: train, args: [TORCH_INDEX]}
    command: [demo, --no-serve, --output, /models/vowels.onnx]
    network_mode: none
    volumes: ["models:/models"]

  store:
    <<: *locked-down
    image: valkey/valkey:9-alpine
    user: valkey
    # It has no password, and is reachable only by the replicas.
    command: [valkey-server, /etc/valkey.conf, --dir, /data, --protected-mode, "no"]
    networks: [back]
    volumes: ["streams:/data", "./deploy/valkey.conf:/etc/valkey.conf:ro"]
    healthcheck:
      test: [CMD, valkey-cli, -e, ping]
      interval: 2s
      retries: 30

  first: *replica
  second: *replica

  balancer:
    <<: *locked-down
    image: haproxy:3.0-alpine
    depends_on:
      first: {condition: service_healthy}
      second: {condition: service_healthy}
    environment:
      LISTEN_ON: ":8000"
      FIRST_REPLICA: first:8000
      SECOND_REPLICA: second:8000
    networks: [front]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]

  gpu:
    <<: *replica
    profiles: [gpu]
    build: {context: ., target: cuda}
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

networks:
  front:
  back: {internal: true}

volumes:
  models:
  streams:

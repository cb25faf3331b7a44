# What docker-compose.yml and edge-box.yml extend. Paths are relative to this file.
services:
  confined:
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp:exec]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

  # The image brings the health check of `narrows serve`.
  narrows:
    extends: confined
    image: ${NARROWS_IMAGE:-narrows:local}
    pull_policy: never
    user: "10001:10001"
    stop_grace_period: 20s

  # One container of each file extends this, so that the image is built once.
  builder:
    extends: narrows
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: {PYTHON_IMAGE: "${PYTHON_IMAGE:-python:3.13.11-slim-trixie}"}

  # Each site's network gives these names to its own containers.
  service:
    extends: narrows
    environment:
      NARROWS_TOKEN_FILE: /secrets/site/token
      NARROWS_DATASTORE_URL: http://datastore:8420
      NARROWS_BROKER_URL: http://broker:8420
      NARROWS_MANAGER_URL: http://manager:8420
      NARROWS_TOPK_URL: http://topk:8420
      NARROWS_ANALYTICS_URL: http://analytics:8420
      NARROWS_CONTROLLER_URL: http://controller:8420
      NARROWS_COLLECTOR_URL: http://collector:8420
      NARROWS_GOSSIP_URL: http://gossip:8420
      NARROWS_POSTGRES_URL: http://postgres:8420
      NARROWS_CONSOLE_URL: http://console:8420
      NARROWS_OUTSIDE_ADDRESSES: ${NARROWS_OUTSIDE_ADDRESSES:-}
      NARROWS_REPORT_INTERVAL_S: 15
      # For the commands that `docker compose exec` runs here.
      NARROWS_URL: https://proxy:8443
      NARROWS_TLS_CA: /secrets/site/ca.pem

  datastore:
    extends: service
    command: [serve, --services, datastore]

  broker:
    extends: service
    command: [serve, --services, broker]

  manager:
    extends: service
    command: [serve, --services, manager]

  topk:
    extends: service
    command: [serve, --services, topk]

  analytics:
    extends: service
    command: [serve, --services, analytics]

  controller:
    extends: service
    command: [serve, --services, controller]
    environment:
      NARROWS_RULE_KEYS: ${NARROWS_RULE_KEYS:-}
      NARROWS_CONTROL_DRY_RUN: ${NARROWS_CONTROL_DRY_RUN:-}
      NARROWS_AUDIT_STREAM: ${NARROWS_AUDIT_STREAM:-}

  collector:
    extends: service
    command: [serve, --services, collector]

  gossip:
    extends: service
    command: [serve, --services, gossip]

  # PostgreSQL's clients ask for TLS in their own way, so the proxy cannot end it for them.
  postgres:
    extends: service
    command: [serve, --services, postgres]
    environment:
      NARROWS_POSTGRES_LISTEN: 0.0.0.0:5432
      NARROWS_POSTGRES_TLS_CERT: /secrets/site/cert.pem
      NARROWS_POSTGRES_TLS_KEY: /secrets/site/key.pem

  console:
    extends: service
    command: [serve, --services, console]

  proxy:
    extends: confined
    image: ${NGINX_IMAGE:-nginx:1.30.0-alpine}
    user: "101:101"
    entrypoint: [nginx, -e, stderr, -c, /etc/narrows/nginx.conf]
    stop_signal: SIGQUIT
    volumes: [./nginx:/etc/narrows:ro]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/"]
      interval: 10s

  flink:
    extends: confined
    profiles: [flink]
    image: ${NARROWS_FLINK_IMAGE:-narrows-flink:local}
    pull_policy: never
    user: "9999:9999"
    environment: {FLINK_CONF_DIR: /etc/narrows, FLINK_LOG_DIR: /tmp}
    volumes: [./flink/conf:/etc/narrows:ro]
    healthcheck: {interval: 10s, start_period: 5m}

  wan:
    extends: narrows
    command:
      - wan
      - run
      - --listen=0.0.0.0:8443
      - --to=cloud-proxy:8443
      - --bandwidth=${WAN_BANDWIDTH:-2mbit}
      - --delay=${WAN_DELAY:-40ms}
      - --outage-every=${WAN_OUTAGE_EVERY:-0}
      - --outage-for=${WAN_OUTAGE_FOR:-60s}
    healthcheck:
      test: [CMD, narrows, wan, status]

  traffic:
    extends: narrows
    profiles: [traffic]
    entrypoint:
      [narrows, loadgen, factory, --wait=2m, --token=@/secrets/site/token, --ca=/secrets/site/ca.pem]
    healthcheck: {disable: true}

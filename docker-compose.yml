# A cloud site and two edge sites, with a container for each service. See docs/compose.md.
#
#   edge-a-broker --uplink-a-- wan-a --+
#                                      +--internet-- cloud-proxy
#   edge-b-broker --uplink-b-- wan-b --+
#
# Nothing else joins the networks cloud, edge-a and edge-b.
name: narrows

x-after-secrets: &after-secrets
  secrets: {condition: service_completed_successfully}
x-after-enrol: &after-enrol
  enrol: {condition: service_completed_successfully}

services:
  # These two run at each `up`, and keep what they have made before.
  secrets:
    extends: {file: deploy/roles.yml, service: builder}
    restart: "no"
    healthcheck: {disable: true}
    network_mode: none
    entrypoint: [sh, /setup/secrets.sh, /secrets, cloud, edge-a, edge-b]
    environment: {STACK_HOST: "${STACK_HOST:-localhost}"}
    volumes:
      - ./deploy/setup:/setup:ro
      - authority:/secrets/authority
      - cloud-secrets:/secrets/cloud
      - edge-a-secrets:/secrets/edge-a
      - edge-b-secrets:/secrets/edge-b
      - kafka-secrets:/secrets/kafka
      - redis-secrets:/secrets/redis
      - grafana-secrets:/secrets/grafana

  enrol:
    extends: {file: deploy/roles.yml, service: narrows}
    restart: "no"
    healthcheck: {disable: true}
    networks: [cloud]
    entrypoint: [sh, /setup/enrol.sh, /secrets, edge-a, edge-b]
    environment:
      NARROWS_URL: https://proxy:8443
      NARROWS_TOKEN_FILE: /secrets/cloud/token
      NARROWS_TLS_CA: /secrets/cloud/ca.pem
    volumes:
      - ./deploy/setup:/setup:ro
      - cloud-secrets:/secrets/cloud:ro
      - edge-a-secrets:/secrets/edge-a
      - edge-b-secrets:/secrets/edge-b
      - prometheus-secrets:/secrets/prometheus
      - grafana-secrets:/secrets/grafana
    depends_on:
      cloud-proxy: {condition: service_healthy}
      cloud-datastore: {condition: service_healthy}
      cloud-manager: {condition: service_healthy}
      redis: {condition: service_healthy}

  # The cloud, on Kafka, Redis and Prometheus.
  cloud-proxy:
    extends: {file: deploy/roles.yml, service: proxy}
    networks: {cloud: {aliases: [proxy]}, internet: {}}
    ports: ["${STACK_BIND:-127.0.0.1}:${CLOUD_PORT:-8420}:8443"]
    volumes: [cloud-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  cloud-datastore:
    extends: {file: deploy/roles.yml, service: datastore}
    networks: {cloud: {aliases: [datastore]}}
    environment: &cloud
      NARROWS_SITE: cloud
      NARROWS_KAFKA_BROKERS: kafka:9092
      NARROWS_KAFKA_USERNAME: narrows
      NARROWS_KAFKA_PASSWORD_FILE: /secrets/kafka/password
    volumes: [cloud-datastore:/data, cloud-secrets:/secrets/site:ro, kafka-secrets:/secrets/kafka:ro]
    depends_on: *after-secrets

  cloud-broker:
    extends: {file: deploy/roles.yml, service: broker}
    networks: {cloud: {aliases: [broker]}}
    environment: *cloud
    volumes: [cloud-broker:/data, cloud-secrets:/secrets/site:ro, kafka-secrets:/secrets/kafka:ro]
    depends_on: *after-secrets

  cloud-manager:
    extends: {file: deploy/roles.yml, service: manager}
    networks: {cloud: {aliases: [manager]}}
    environment:
      <<: *cloud
      NARROWS_REDIS_URL: redis://redis:6379
      NARROWS_REDIS_PASSWORD_FILE: /secrets/redis/password
      NARROWS_PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - cloud-manager:/data
      - cloud-secrets:/secrets/site:ro
      - kafka-secrets:/secrets/kafka:ro
      - redis-secrets:/secrets/redis:ro
    depends_on: *after-secrets

  cloud-topk:
    extends: {file: deploy/roles.yml, service: topk}
    networks: {cloud: {aliases: [topk]}}
    environment: {NARROWS_SITE: cloud}
    volumes: [cloud-topk:/data, cloud-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  cloud-analytics:
    extends: {file: deploy/roles.yml, service: analytics}
    networks: {cloud: {aliases: [analytics]}, flink: {}}
    environment: {<<: *cloud, NARROWS_FLINK_URL: "http://flink-jobmanager:8081"}
    volumes: [cloud-analytics:/data, cloud-secrets:/secrets/site:ro, kafka-secrets:/secrets/kafka:ro]
    depends_on: *after-secrets

  cloud-controller:
    extends: {file: deploy/roles.yml, service: controller}
    networks: {cloud: {aliases: [controller]}}
    environment:
      NARROWS_SITE: cloud
      NARROWS_REDIS_URL: redis://redis:6379
      NARROWS_REDIS_PASSWORD_FILE: /secrets/redis/password
    volumes: [cloud-controller:/data, cloud-secrets:/secrets/site:ro, redis-secrets:/secrets/redis:ro]
    depends_on: *after-secrets

  cloud-collector:
    extends: {file: deploy/roles.yml, service: collector}
    networks: {cloud: {aliases: [collector]}}
    environment: {NARROWS_SITE: cloud}
    volumes: [cloud-collector:/data, cloud-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  cloud-gossip:
    extends: {file: deploy/roles.yml, service: gossip}
    networks: {cloud: {aliases: [gossip]}}
    environment: {NARROWS_SITE: cloud}
    volumes: [cloud-gossip:/data, cloud-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  cloud-postgres:
    extends: {file: deploy/roles.yml, service: postgres}
    networks: {cloud: {aliases: [postgres]}}
    ports: ["${STACK_BIND:-127.0.0.1}:${CLOUD_POSTGRES_PORT:-5420}:5432"]
    environment: {NARROWS_SITE: cloud}
    volumes: [cloud-postgres:/data, cloud-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  cloud-console:
    extends: {file: deploy/roles.yml, service: console}
    networks: {cloud: {aliases: [console]}}
    environment: {NARROWS_SITE: cloud}
    volumes: [cloud-console:/data, cloud-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  kafka:
    extends: {file: deploy/roles.yml, service: confined}
    image: ${KAFKA_IMAGE:-apache/kafka:4.3.2}
    user: "1000:1000"
    networks: [cloud, flink]
    entrypoint: [sh, /etc/narrows/start.sh]
    stop_grace_period: 30s
    volumes:
      - ./deploy/kafka:/etc/narrows:ro
      - kafka:/var/lib/kafka/data
      - kafka-secrets:/secrets/kafka:ro
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9092"]
      interval: 10s
      start_period: 5m
    depends_on: *after-secrets

  # Flink runs any code that it is sent, so only the analytics service and Kafka share its network.
  flink-jobmanager:
    extends: {file: deploy/roles.yml, service: flink}
    build:
      context: .
      dockerfile: deploy/flink/Dockerfile
      args:
        FLINK_IMAGE: ${FLINK_IMAGE:-flink:2.2.1-java17}
        MAVEN_IMAGE: ${MAVEN_IMAGE:-maven:3.9.11-eclipse-temurin-17}
    networks: [flink]
    entrypoint: [/opt/flink/bin/jobmanager.sh, start-foreground]
    volumes: [flink:/checkpoints]
    healthcheck: {test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8081"]}

  flink-taskmanager:
    extends: {file: deploy/roles.yml, service: flink}
    networks: [flink]
    entrypoint: [/opt/flink/bin/taskmanager.sh, start-foreground]
    volumes: [flink:/checkpoints]
    healthcheck: {test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/6122"]}
    depends_on:
      flink-jobmanager: {condition: service_healthy}

  redis:
    extends: {file: deploy/roles.yml, service: confined}
    image: ${REDIS_IMAGE:-redis:8.2.3-alpine}
    user: "999:1000"
    networks: [cloud]
    entrypoint: [redis-server, /secrets/redis/redis.conf]
    command: [--dir, /data, --appendonly, "yes", --appendfsync, always]
    volumes: [redis:/data, redis-secrets:/secrets/redis:ro]
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /secrets/redis/password) redis-cli ping | grep -q PONG
      interval: 10s
    depends_on: *after-secrets

  prometheus:
    extends: {file: deploy/roles.yml, service: confined}
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    user: "65534:65534"
    networks: [cloud]
    command:
      - --config.file=/etc/narrows/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=2GB
    volumes:
      - ./deploy/prometheus:/etc/narrows:ro
      - prometheus:/prometheus
      - prometheus-secrets:/secrets/prometheus:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 5m
    depends_on: *after-enrol

  grafana:
    extends: {file: deploy/roles.yml, service: confined}
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.1}
    user: "472"
    networks: [cloud]
    # It speaks plain HTTP, so it stays on loopback.
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      GF_SECURITY_SECRET_KEY__FILE: /secrets/grafana/key
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - grafana:/var/lib/grafana
      - grafana-secrets:/secrets/grafana:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 5m
    depends_on: *after-enrol

  cloud-traffic:
    extends: {file: deploy/roles.yml, service: traffic}
    networks: [cloud]
    command: ["--query-url=https://proxy:8443", --query-rate=0.2]
    volumes: [cloud-secrets:/secrets/site:ro]
    depends_on: [edge-a-traffic, edge-b-traffic]

  # Edge A, on the embedded backends.
  edge-a-proxy:
    extends: {file: deploy/roles.yml, service: proxy}
    networks: {edge-a: {aliases: [proxy]}}
    ports: ["${STACK_BIND:-127.0.0.1}:${EDGE_A_PORT:-8421}:8443"]
    volumes: [edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-datastore:
    extends: {file: deploy/roles.yml, service: datastore}
    networks: {edge-a: {aliases: [datastore]}}
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-datastore:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-broker:
    extends: {file: deploy/roles.yml, service: broker}
    networks: {edge-a: {aliases: [broker]}, uplink-a: {}}
    environment:
      NARROWS_SITE: edge-a
      NARROWS_PARENT: https://cloud:8443
      NARROWS_PARENT_TOKEN_FILE: /secrets/site/link-token
    volumes: [edge-a-broker:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-enrol

  edge-a-manager:
    extends: {file: deploy/roles.yml, service: manager}
    networks: {edge-a: {aliases: [manager]}}
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-manager:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-topk:
    extends: {file: deploy/roles.yml, service: topk}
    networks: {edge-a: {aliases: [topk]}}
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-topk:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-analytics:
    extends: {file: deploy/roles.yml, service: analytics}
    networks: {edge-a: {aliases: [analytics]}}
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-analytics:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-controller:
    extends: {file: deploy/roles.yml, service: controller}
    networks: {edge-a: {aliases: [controller]}}
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-controller:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-collector:
    extends: {file: deploy/roles.yml, service: collector}
    networks: {edge-a: {aliases: [collector]}}
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-collector:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-gossip:
    extends: {file: deploy/roles.yml, service: gossip}
    networks: {edge-a: {aliases: [gossip]}}
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-gossip:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-postgres:
    extends: {file: deploy/roles.yml, service: postgres}
    networks: {edge-a: {aliases: [postgres]}}
    ports: ["${STACK_BIND:-127.0.0.1}:${EDGE_A_POSTGRES_PORT:-5421}:5432"]
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-postgres:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-a-console:
    extends: {file: deploy/roles.yml, service: console}
    networks: {edge-a: {aliases: [console]}}
    environment: {NARROWS_SITE: edge-a}
    volumes: [edge-a-console:/data, edge-a-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  wan-a:
    extends: {file: deploy/roles.yml, service: wan}
    networks: {uplink-a: {aliases: [cloud]}, internet: {}}
    depends_on: *after-secrets

  edge-a-traffic:
    extends: {file: deploy/roles.yml, service: traffic}
    networks: [edge-a]
    command: ["--url=https://proxy:8443", "--rate=${TRAFFIC_RATE:-200}"]
    volumes: [edge-a-secrets:/secrets/site:ro]
    depends_on:
      edge-a-proxy: {condition: service_healthy}
      edge-a-datastore: {condition: service_healthy}

  # Edge B, on the embedded backends.
  edge-b-proxy:
    extends: {file: deploy/roles.yml, service: proxy}
    networks: {edge-b: {aliases: [proxy]}}
    ports: ["${STACK_BIND:-127.0.0.1}:${EDGE_B_PORT:-8422}:8443"]
    volumes: [edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-datastore:
    extends: {file: deploy/roles.yml, service: datastore}
    networks: {edge-b: {aliases: [datastore]}}
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-datastore:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-broker:
    extends: {file: deploy/roles.yml, service: broker}
    networks: {edge-b: {aliases: [broker]}, uplink-b: {}}
    environment:
      NARROWS_SITE: edge-b
      NARROWS_PARENT: https://cloud:8443
      NARROWS_PARENT_TOKEN_FILE: /secrets/site/link-token
    volumes: [edge-b-broker:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-enrol

  edge-b-manager:
    extends: {file: deploy/roles.yml, service: manager}
    networks: {edge-b: {aliases: [manager]}}
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-manager:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-topk:
    extends: {file: deploy/roles.yml, service: topk}
    networks: {edge-b: {aliases: [topk]}}
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-topk:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-analytics:
    extends: {file: deploy/roles.yml, service: analytics}
    networks: {edge-b: {aliases: [analytics]}}
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-analytics:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-controller:
    extends: {file: deploy/roles.yml, service: controller}
    networks: {edge-b: {aliases: [controller]}}
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-controller:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-collector:
    extends: {file: deploy/roles.yml, service: collector}
    networks: {edge-b: {aliases: [collector]}}
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-collector:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-gossip:
    extends: {file: deploy/roles.yml, service: gossip}
    networks: {edge-b: {aliases: [gossip]}}
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-gossip:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-postgres:
    extends: {file: deploy/roles.yml, service: postgres}
    networks: {edge-b: {aliases: [postgres]}}
    ports: ["${STACK_BIND:-127.0.0.1}:${EDGE_B_POSTGRES_PORT:-5422}:5432"]
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-postgres:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  edge-b-console:
    extends: {file: deploy/roles.yml, service: console}
    networks: {edge-b: {aliases: [console]}}
    environment: {NARROWS_SITE: edge-b}
    volumes: [edge-b-console:/data, edge-b-secrets:/secrets/site:ro]
    depends_on: *after-secrets

  wan-b:
    extends: {file: deploy/roles.yml, service: wan}
    networks: {uplink-b: {aliases: [cloud]}, internet: {}}
    depends_on: *after-secrets

  edge-b-traffic:
    extends: {file: deploy/roles.yml, service: traffic}
    networks: [edge-b]
    command: ["--url=https://proxy:8443", "--rate=${TRAFFIC_RATE:-200}"]
    volumes: [edge-b-secrets:/secrets/site:ro]
    depends_on:
      edge-b-proxy: {condition: service_healthy}
      edge-b-datastore: {condition: service_healthy}

networks:
  cloud:
  edge-a:
  edge-b:
  uplink-a: {internal: true}
  uplink-b: {internal: true}
  internet: {internal: true}
  flink: {internal: true}

volumes:
  authority:
  cloud-secrets:
  cloud-datastore:
  cloud-broker:
  cloud-manager:
  cloud-topk:
  cloud-analytics:
  cloud-controller:
  cloud-collector:
  cloud-gossip:
  cloud-postgres:
  cloud-console:
  edge-a-secrets:
  edge-a-datastore:
  edge-a-broker:
  edge-a-manager:
  edge-a-topk:
  edge-a-analytics:
  edge-a-controller:
  edge-a-collector:
  edge-a-gossip:
  edge-a-postgres:
  edge-a-console:
  edge-b-secrets:
  edge-b-datastore:
  edge-b-broker:
  edge-b-manager:
  edge-b-topk:
  edge-b-analytics:
  edge-b-controller:
  edge-b-collector:
  edge-b-gossip:
  edge-b-postgres:
  edge-b-console:
  flink:
  kafka:
  kafka-secrets:
  redis:
  redis-secrets:
  prometheus:
  prometheus-secrets:
  grafana:
  grafana-secrets:

# A whole site in one container, for a small box. See docs/compose.md.
name: narrows-edge

services:
  narrows:
    extends: {file: roles.yml, service: builder}
    ports:
      - ${BOX_BIND:-127.0.0.1}:${BOX_PORT:-8420}:8420
      - ${BOX_BIND:-127.0.0.1}:${BOX_POSTGRES_PORT:-5420}:5432
    environment:
      NARROWS_SITE: ${NARROWS_SITE:?name this site}
      NARROWS_TOKEN: ${NARROWS_TOKEN:?make a root token, as with openssl rand -hex 32}
      NARROWS_PARENT: ${NARROWS_PARENT:-}
      NARROWS_PARENT_TOKEN: ${NARROWS_PARENT_TOKEN:-}
      NARROWS_PARENT_PROXY: ${NARROWS_PARENT_PROXY:-}
      NARROWS_PEERS: ${NARROWS_PEERS:-}
      NARROWS_PEER_TOKEN: ${NARROWS_PEER_TOKEN:-}
      NARROWS_PEER_URL: ${NARROWS_PEER_URL:-}
      NARROWS_TLS_CA: ${NARROWS_TLS_CA:-}
      NARROWS_TLS_CERT: ${NARROWS_TLS_CERT:-}
      NARROWS_TLS_KEY: ${NARROWS_TLS_KEY:-}
      NARROWS_POSTGRES_LISTEN: 0.0.0.0:5432
      NARROWS_OUTSIDE_ADDRESSES: ${NARROWS_OUTSIDE_ADDRESSES:-}
      NARROWS_COLLECTOR_LOGINS: ${NARROWS_COLLECTOR_LOGINS:-}
      NARROWS_RULE_KEYS: ${NARROWS_RULE_KEYS:-}
      NARROWS_CONTROL_DRY_RUN: ${NARROWS_CONTROL_DRY_RUN:-}
      NARROWS_AUDIT_STREAM: ${NARROWS_AUDIT_STREAM:-}
      NARROWS_MAX_OPEN_BYTES: ${NARROWS_MAX_OPEN_BYTES:-64MiB}
      NARROWS_QUERY_WORKERS: ${NARROWS_QUERY_WORKERS:-1}
      NARROWS_QUERY_MEMORY_BYTES: ${NARROWS_QUERY_MEMORY_BYTES:-256MiB}
    volumes:
      - data:/data
      # A folder of the host with the PEM files that NARROWS_TLS_* name; else an empty volume.
      - ${BOX_TLS_DIR:-no-tls}:/tls:ro

volumes:
  data:
  no-tls:

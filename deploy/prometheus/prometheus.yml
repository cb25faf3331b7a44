global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # The edges are out of reach: the cloud's manager exposes their key metrics.
  # Give targets no label named `site` or `service`. Those are narrows' own.
  - job_name: narrows
    # Load shedding can react no sooner than this.
    scrape_interval: 5s
    authorization:
      credentials_file: /secrets/prometheus/token
    static_configs:
      - targets:
          - cloud-datastore:8420
          - cloud-broker:8420
          - cloud-manager:8420
          - cloud-topk:8420
          - cloud-analytics:8420
          - cloud-controller:8420
          - cloud-collector:8420
          - cloud-gossip:8420
          - cloud-postgres:8420
          - cloud-console:8420

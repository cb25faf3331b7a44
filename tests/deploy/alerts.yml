# For `promtool test rules`.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: a site that stays away is silent, and one that blinks is not
    interval: 1m
    input_series:
      - series: narrows_site_connected{site="away"}
        values: 1 1 0 0 0 0 1
      - series: narrows_site_connected{site="blinks"}
        values: 1 0 1 0 0 1 1
    alert_rule_test:
      - {eval_time: 3m, alertname: NarrowsSiteSilent, exp_alerts: []}
      - eval_time: 4m
        alertname: NarrowsSiteSilent
        exp_alerts:
          - exp_labels: {site: away, severity: critical}
            exp_annotations: {summary: "away has no link, so queries that need it fail or are partial."}
      - {eval_time: 6m, alertname: NarrowsSiteSilent, exp_alerts: []}

  - name: old metrics matter only while the site is linked
    interval: 1m
    input_series:
      - series: narrows_site_connected{job="narrows", instance="cloud-broker:8420", site="mute"}
        values: 1x20
      - series: narrows_site_connected{job="narrows", instance="cloud-broker:8420", site="away"}
        values: 0x20
      - series: narrows_site_connected{job="narrows", instance="cloud-broker:8420", site="well"}
        values: 1x20
      - series: narrows_site_report_age_seconds{job="narrows", instance="cloud-manager:8420", site="mute"}
        values: 0+60x20
      - series: narrows_site_report_age_seconds{job="narrows", instance="cloud-manager:8420", site="away"}
        values: 0+60x20
      - series: narrows_site_report_age_seconds{job="narrows", instance="cloud-manager:8420", site="well"}
        values: 30x20
    alert_rule_test:
      - {eval_time: 10m, alertname: NarrowsSiteNotReporting, exp_alerts: []}
      - eval_time: 13m
        alertname: NarrowsSiteNotReporting
        exp_alerts:
          - exp_labels: {site: mute, severity: warning}
            exp_annotations: {summary: "mute is linked but sends no metrics. Look at its manager."}

  - name: a budget is forecast to run out, and then stops queries
    interval: 1m
    input_series:
      - series: narrows_link_budget_lasts_seconds{site="greedy", period="month"}
        values: 90000-60x40
      - series: narrows_link_budget_lasts_seconds{site="frugal", period="month"}
        values: >-
          Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf
          Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf
      - series: narrows_link_stopped{site="greedy", purpose="query"}
        values: 0x30 1x10
      - series: narrows_link_stopped{site="frugal", purpose="replication"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 20m, alertname: NarrowsBudgetRunningOut, exp_alerts: []}
      - {eval_time: 20m, alertname: NarrowsBudgetStopsQueries, exp_alerts: []}
      - eval_time: 35m
        alertname: NarrowsBudgetRunningOut
        exp_alerts:
          - exp_labels: {site: greedy, period: month, severity: warning}
            exp_annotations: {summary: "At this rate, greedy spends its budget for the month before it resets."}
      - eval_time: 35m
        alertname: NarrowsBudgetStopsQueries
        exp_alerts:
          - exp_labels: {site: greedy, severity: critical}
            exp_annotations: {summary: "The budget of greedy has no room for queries. See `narrows allow`."}

  - name: a transfer stalls here or below
    interval: 1m
    input_series:
      - series: narrows_info{job="narrows", instance="cloud-datastore:8420", site="cloud"}
        values: 1x90
      - series: narrows_transfer_stalled_seconds{job="narrows", instance="cloud-datastore:8420", site="plant"}
        values: 0+60x6 0
      - series: narrows_transfer_stalled_seconds{job="narrows", instance="cloud-datastore:8420", site="well"}
        values: 0x7
      - series: narrows_site_transfer_stalled_seconds{job="narrows", instance="cloud-manager:8420", site="plant", child="line"}
        values: 0+60x6 0
    alert_rule_test:
      - {eval_time: 5m, alertname: NarrowsTransferStalled, exp_alerts: []}
      - eval_time: 6m
        alertname: NarrowsTransferStalled
        exp_alerts:
          - exp_labels: {site: cloud, child: plant, severity: warning}
            exp_annotations: {summary: "A copy from plant to cloud makes no progress."}
          - exp_labels: {site: plant, child: line, severity: warning}
            exp_annotations: {summary: "A copy from line to plant makes no progress."}
      - {eval_time: 7m, alertname: NarrowsTransferStalled, exp_alerts: []}

  - name: a disk fills here or below, unless slowly or with most of it free
    interval: 1m
    input_series:
      - series: narrows_info{job="narrows", instance="cloud-datastore:8420", site="cloud"}
        values: 1x90
      - series: narrows_disk_free_bytes{job="narrows", instance="cloud-datastore:8420", service="datastore"}
        values: 4000-20x60
      - series: narrows_disk_size_bytes{job="narrows", instance="cloud-datastore:8420", service="datastore"}
        values: 10000x90
      - series: narrows_site_disk_free_bytes{job="narrows", instance="cloud-manager:8420", site="plant", service="datastore"}
        values: 4000-20x60
      - series: narrows_site_disk_size_bytes{job="narrows", instance="cloud-manager:8420", site="plant", service="datastore"}
        values: 10000x90
      - series: narrows_site_disk_free_bytes{job="narrows", instance="cloud-manager:8420", site="slow", service="datastore"}
        values: 4000-1x60
      - series: narrows_site_disk_size_bytes{job="narrows", instance="cloud-manager:8420", site="slow", service="datastore"}
        values: 10000x90
      - series: narrows_site_disk_free_bytes{job="narrows", instance="cloud-manager:8420", site="roomy", service="datastore"}
        values: 9000-50x60
      - series: narrows_site_disk_size_bytes{job="narrows", instance="cloud-manager:8420", site="roomy", service="datastore"}
        values: 10000x90
    alert_rule_test:
      - {eval_time: 10m, alertname: NarrowsDiskFilling, exp_alerts: []}
      - eval_time: 30m
        alertname: NarrowsDiskFilling
        exp_alerts:
          - exp_labels: {site: cloud, service: datastore, severity: warning}
            exp_annotations: {summary: "The datastore's disk at cloud will be full within 6 hours."}
          - exp_labels: {site: plant, service: datastore, severity: warning}
            exp_annotations: {summary: "The datastore's disk at plant will be full within 6 hours."}
      - {eval_time: 30m, alertname: NarrowsDiskAlmostFull, exp_alerts: []}

  - name: a disk is almost full here or below, though it does not grow
    interval: 1m
    input_series:
      - series: narrows_info{job="narrows", instance="cloud-datastore:8420", site="cloud"}
        values: 1x90
      - series: narrows_disk_free_bytes{job="narrows", instance="cloud-datastore:8420", service="datastore"}
        values: 400x30
      - series: narrows_disk_size_bytes{job="narrows", instance="cloud-datastore:8420", service="datastore"}
        values: 10000x90
      - series: narrows_site_disk_free_bytes{job="narrows", instance="cloud-manager:8420", site="plant", service="datastore"}
        values: 400x30
      - series: narrows_site_disk_size_bytes{job="narrows", instance="cloud-manager:8420", site="plant", service="datastore"}
        values: 10000x90
      - series: narrows_site_disk_free_bytes{job="narrows", instance="cloud-manager:8420", site="tight", service="datastore"}
        values: 600x30
      - series: narrows_site_disk_size_bytes{job="narrows", instance="cloud-manager:8420", site="tight", service="datastore"}
        values: 10000x90
    alert_rule_test:
      - eval_time: 20m
        alertname: NarrowsDiskAlmostFull
        exp_alerts:
          - exp_labels: {site: cloud, service: datastore, severity: critical}
            exp_annotations: {summary: "The datastore's disk at cloud is over 95% full."}
          - exp_labels: {site: plant, service: datastore, severity: critical}
            exp_annotations: {summary: "The datastore's disk at plant is over 95% full."}
      - {eval_time: 20m, alertname: NarrowsDiskFilling, exp_alerts: []}

  - name: a degraded component alerts once for its site
    interval: 1m
    input_series:
      - series: narrows_info{job="narrows", instance="cloud-datastore:8420", site="cloud"}
        values: 1x90
      - series: narrows_info{job="narrows", instance="cloud-manager:8420", site="cloud"}
        values: 1x90
      - series: narrows_degraded{job="narrows", instance="cloud-datastore:8420", component="kafka"}
        values: 1x5
      - series: narrows_degraded{job="narrows", instance="cloud-manager:8420", component="kafka"}
        values: 1x5
      - series: narrows_degraded{job="narrows", instance="cloud-manager:8420", component="redis"}
        values: 0x5
      - series: narrows_site_degraded{job="narrows", instance="cloud-manager:8420", site="plant", component="redis"}
        values: 1x5
    alert_rule_test:
      - {eval_time: 1m, alertname: NarrowsDegraded, exp_alerts: []}
      - eval_time: 2m
        alertname: NarrowsDegraded
        exp_alerts:
          - exp_labels: {site: cloud, component: kafka, severity: warning}
            exp_annotations: {summary: "cloud runs without its kafka. See `narrows status`."}
          - exp_labels: {site: plant, component: redis, severity: warning}
            exp_annotations: {summary: "plant runs without its redis. See `narrows status`."}

  - name: a service of narrows is down
    interval: 1m
    input_series:
      - series: up{job="narrows", instance="cloud-broker:8420"}
        values: 1 0 0
      - series: up{job="narrows", instance="cloud-datastore:8420"}
        values: 1 1 1
      - series: up{job="other"}
        values: 0 0 0
    alert_rule_test:
      - {eval_time: 1m, alertname: NarrowsServiceDown, exp_alerts: []}
      - eval_time: 2m
        alertname: NarrowsServiceDown
        exp_alerts:
          - exp_labels: {job: narrows, instance: "cloud-broker:8420", severity: critical}
            exp_annotations: {summary: "cloud-broker:8420 is down, or refuses Prometheus's token."}

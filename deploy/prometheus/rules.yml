groups:
  - name: narrows
    rules:
      # One series for each site, whether it is scraped or reported by its parent.
      - record: site_service:narrows_disk_free_bytes:min
        expr: |
          min by (site, service) (
            narrows_disk_free_bytes * on (job, instance) group_left (site) narrows_info
            or narrows_site_disk_free_bytes
          )
      - record: site_service:narrows_disk_size_bytes:min
        expr: |
          min by (site, service) (
            narrows_disk_size_bytes * on (job, instance) group_left (site) narrows_info
            or narrows_site_disk_size_bytes
          )
      - record: site_component:narrows_degraded:max
        expr: |
          max by (site, component) (
            narrows_degraded * on (job, instance) group_left (site) narrows_info
            or narrows_site_degraded
          )
      - record: site_child:narrows_transfer_stalled_seconds:max
        expr: |
          max by (site, child) (
            label_replace(narrows_transfer_stalled_seconds, "child", "$1", "site", "(.*)")
              * on (job, instance) group_left (site) narrows_info
            or narrows_site_transfer_stalled_seconds
          )
      - record: site_service:narrows_disk_free:ratio
        expr: site_service:narrows_disk_free_bytes:min / site_service:narrows_disk_size_bytes:min

      - alert: NarrowsSiteSilent
        expr: max by (site) (narrows_site_connected) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.site }} has no link, so queries that need it fail or are partial."

      - alert: NarrowsSiteNotReporting
        expr: |
          min by (site) (narrows_site_report_age_seconds) > 600
          and on (site) narrows_site_connected == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} is linked but sends no metrics. Look at its manager."

      - alert: NarrowsTransferStalled
        expr: site_child:narrows_transfer_stalled_seconds:max > 300
        labels: {severity: warning}
        annotations:
          summary: "A copy from {{ $labels.child }} to {{ $labels.site }} makes no progress."

      - alert: NarrowsBudgetRunningOut
        expr: min by (site, period) (narrows_link_budget_lasts_seconds) < +Inf
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate, {{ $labels.site }} spends its budget for the {{ $labels.period }} before it resets."

      - alert: NarrowsBudgetStopsQueries
        expr: max by (site) (narrows_link_stopped{purpose="query"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The budget of {{ $labels.site }} has no room for queries. See `narrows allow`."

      - alert: NarrowsDiskFilling
        expr: |
          predict_linear(site_service:narrows_disk_free_bytes:min[1h], 6 * 3600) < 0
          and site_service:narrows_disk_free:ratio < 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }}'s disk at {{ $labels.site }} will be full within 6 hours."

      - alert: NarrowsDiskAlmostFull
        expr: site_service:narrows_disk_free:ratio < 0.05
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.service }}'s disk at {{ $labels.site }} is over 95% full."

      - alert: NarrowsDegraded
        expr: site_component:narrows_degraded:max == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} runs without its {{ $labels.component }}. See `narrows status`."

      - alert: NarrowsServiceDown
        expr: up{job="narrows"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses Prometheus's token."

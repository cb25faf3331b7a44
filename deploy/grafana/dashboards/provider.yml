apiVersion: 1
providers:
  - name: narrows
    type: file
    options: {path: /etc/grafana/provisioning/dashboards}

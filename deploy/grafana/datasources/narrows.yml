# The whole fleet, through the cloud's postgres service. The token allows partial answers.
apiVersion: 1
datasources:
  - name: narrows
    uid: narrows
    type: grafana-postgresql-datasource
    access: proxy
    url: postgres:5432
    user: grafana
    jsonData:
      database: narrows
      postgresVersion: 1400
      timescaledb: false
      maxOpenConns: 20
      sslmode: verify-full
      tlsConfigurationMethod: file-path
      sslRootCertFile: /secrets/grafana/ca.pem
    secureJsonData:
      password: $__file{/secrets/grafana/token}

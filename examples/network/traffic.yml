# Traffic by router and service, hosts that try to log in to many others, and large flows.
history: 5m
boxes:
  flows:
    source: flows
    start: earliest
    columns: {router: varchar, src_addr: varchar, dst_addr: varchar, dst_net: varchar, protocol: varchar, dst_port: bigint, bytes: bigint}
  named:
    lookup: services
    by: {protocol: protocol, dst_port: port}
  services:
    aggregate: {flows: count(*), bits_per_s: sum(bytes) * 8 / 60}
    by: [router, service]
    window: 1m
    parallel: 2

  remote_logins:
    from: flows
    filter: dst_port IN (22, 3389)
  fan_out:
    aggregate: {peers: count(DISTINCT dst_addr)}
    by: src_addr
    window: 1m
    every: 20s
  scanners:
    filter: peers >= 20

  large:
    from: flows
    filter: bytes > 1000000
outputs:
  services: {from: services, stream: traffic}
  scanners: {from: scanners, stream: scanners, tags: src_addr}
  large: {from: large, keep: 1h}
  logins: {from: remote_logins, columns: [src_addr, dst_addr, dst_port]}

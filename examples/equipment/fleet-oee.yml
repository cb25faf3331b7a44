# Equipment effectiveness at every plant, for each machine and minute, and for the whole fleet.
boxes:
  readings:
    source: machines
    at: all
    start: 1h
    columns: {machine: varchar, product: varchar, seconds: double, running: boolean, parts: bigint, rejects: bigint}
  rated:
    lookup: products
    by: product
  minutes:
    aggregate:
      availability: sum(seconds * running::INT) / sum(seconds)
      performance: sum(parts * ideal_cycle_s) / nullif(sum(seconds * running::INT), 0)
      quality: 1 - sum(rejects) / nullif(sum(parts), 0)
    by: [_site, machine]
    window: 1m
  effectiveness:
    map:
      oee: coalesce(availability * performance * quality, 0)
  report:
    aggregate: {machines: count(*), mean: avg(oee), worst: min(oee)}
    window: 1m
outputs:
  machines:
    from: effectiveness
    stream: machine_oee
    tags: machine
  fleet:
    stream: fleet_oee
    tags: []

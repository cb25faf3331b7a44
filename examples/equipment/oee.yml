# Overall equipment effectiveness, for each machine and minute. A row stands for `seconds` of work.
boxes:
  readings:
    source: machines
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
    by: machine
    window: 1m
    timeout: 1s
  effectiveness:
    map:
      oee: coalesce(availability * performance * quality, 0)
outputs:
  oee:
    stream: oee
    tags: machine

# What this depot's chargers ask for now, in kW. A charger that is silent asks for nothing.
query: >
  SELECT coalesce(sum(kw), 0) FROM (
    SELECT arg_max(wanted_kw, time) AS kw FROM chargers
    WHERE time > now() - INTERVAL 1 MINUTE GROUP BY charger
  )
every: 1s

# The three depots share 300 kW. One that is not heard, or is stale, may be drawing its share.
stream: narrows_gossip
where: name = 'demand'
when: sum > 300 OR count < 3 OR age_s > 90
clear: sum < 270
controller: true

# The three depots share 300 kW. One that is not heard may be drawing its full share.
stream: narrows_gossip
where: name = 'demand'
when: sum > 300 OR count < 3
clear: sum < 270
controller: true

"""The gossip service: aggregates of a whole fleet, known at every site, with no centre."""

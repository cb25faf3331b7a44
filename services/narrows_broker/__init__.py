"""The broker: the only service on the WAN. It carries and meters the links."""

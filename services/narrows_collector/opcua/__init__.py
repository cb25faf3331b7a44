"""OPC UA subscriptions, through asyncua."""

trigger: over-cap
actuator: limit
value: 100

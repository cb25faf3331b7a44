trigger: too-hot
actuator: speed/{{ machine }}
value: 40

# The most that this depot's chargers may draw together, in kW.
http: http://127.0.0.1:9000/limit
min: 0
max: 300
default: 300

stream: machines
when: temperature > 80
clear: temperature < 60
by: machine
controller: true

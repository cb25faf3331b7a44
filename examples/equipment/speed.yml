http: http://127.0.0.1:9000/press-1
min: 0
max: 100
default: 100

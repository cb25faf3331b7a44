# Of both nodes in docker-compose.yml.
jobmanager.rpc.address: flink-jobmanager
jobmanager.bind-host: 0.0.0.0
jobmanager.memory.process.size: 1g
rest.address: flink-jobmanager
rest.bind-address: 0.0.0.0
rest.port: 8081

taskmanager.bind-host: 0.0.0.0
taskmanager.rpc.port: 6122
taskmanager.numberOfTaskSlots: 8
# Otherwise a job fills one TaskManager, and gains nothing from a second.
taskmanager.load-balance.mode: SLOTS
taskmanager.memory.process.size: 2g
# State is on the heap.
taskmanager.memory.managed.size: 0

execution.checkpointing.dir: file:///checkpoints
heartbeat.interval: 2s
# Pekko's 10 s to start are too few on a busy machine, and pekko.startup-timeout does not reach it.
env.java.opts.all: --add-opens=java.base/java.lang=ALL-UNNAMED --add-opens=java.base/java.util=ALL-UNNAMED -Dpekko.remote.classic.startup-timeout=120s

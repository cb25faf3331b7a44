#!/usr/bin/env bash
# Runs `python -m deploy.offline.scaling` with containers, on a private engine and a Kafka of its
# own. Needs Debian, root, the `docker` client, `make lint` for its packages, and `make kafka`.
set -euo pipefail
cd "$(dirname "$0")/../.."

python=${VENV:-.venv}/bin/python
folder=$(mktemp -d /var/tmp/narrows-XXXXXX)
engine=unix://$folder/engine/docker.sock
kafka=
trap '[ -z "$kafka" ] || { kill "$kafka"; wait "$kafka"; } || true
    deploy/offline/engine.sh remove "$folder" && rm -r "$folder"' EXIT

deploy/offline/engine.sh start "$folder"
"$python" -m deploy.offline.worker_image "$engine" narrows-stand-in/worker

bridge=$(docker -H "$engine" network inspect -f '{{(index .IPAM.Config 0).Subnet}}' bridge)
gateway=${bridge%.*}.1
cat >"$folder/kafka.properties" <<END
process.roles=broker,controller
node.id=1
log.dirs=$folder/kafka
listeners=PLAINTEXT://127.0.0.1:9092,WORKERS://$gateway:9094,CONTROLLER://127.0.0.1:9093
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,WORKERS:PLAINTEXT,CONTROLLER:PLAINTEXT
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:9093
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
END
java=(java -Xmx512m -cp "${KAFKA_LIBS:-.ci/kafka/libs}/*")
"${java[@]}" kafka.tools.StorageTool format --config "$folder/kafka.properties" \
    --cluster-id bmFycm93cy1zY2FsaW5nLQ >"$folder/kafka.log" 2>&1
deploy/offline/engine.sh run "$folder" "${java[@]}" kafka.Kafka "$folder/kafka.properties" \
    >"$folder/kafka.log" 2>&1 &
kafka=$!
until grep -q "Kafka Server started" "$folder/kafka.log"; do
    kill -0 "$kafka" 2>/dev/null || { tail -n 20 "$folder/kafka.log" >&2 && exit 1; }
    sleep 1
done

deploy/offline/engine.sh run "$folder" "$python" -m deploy.offline.scaling \
    "$engine" narrows-stand-in/worker 127.0.0.1:9092 "$gateway:9094"

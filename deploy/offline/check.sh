#!/usr/bin/env bash
# Runs `python -m deploy.check` on a Debian machine with no engine and no image registry. Needs root,
# the `docker compose` client, `make install` and `make kafka`.
#
#   check.sh           the stack, and then the profile `flink`
#   check.sh --flink   that profile alone
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=$(mktemp -d /var/tmp/narrows-XXXXXX)
trap 'deploy/offline/engine.sh remove "$folder" && rmdir "$folder"' EXIT

deploy/offline/engine.sh start "$folder"
DOCKER_HOST=unix://$folder/engine/docker.sock deploy/offline/images.sh "$folder"
for image in python nginx redis prometheus kafka flink maven; do
    export "${image^^}_IMAGE=narrows-stand-in/$image"
done
check=(deploy/offline/engine.sh run "$folder" "${VENV:-.venv}/bin/python" -m deploy.check)
"${check[@]}" --no-grafana "$@"
[ $# -gt 0 ] || "${check[@]}" --flink

#!/bin/sh
# enrol.sh FOLDER CHILD...
#
# Asks the site at NARROWS_URL for a link token for each child, and read tokens for Prometheus and
# Grafana. A token that is already on file is left alone, so a revoked one stays revoked. RENEW
# lists the names whose tokens to replace.
set -eu
# shellcheck source=deploy/setup/keep.sh
. "$(dirname "$0")/keep.sh"
cd "$1"
shift

# enrol NAME FILE OPTION...
enrol() {
    name=$1 path=$1/$2
    shift 2
    case " ${RENEW:-} " in
    *" $name "*) how="write" ;;
    *) how="keep" ;;
    esac
    for pause_s in 1 2 4 8 16 0; do
        "$how" "$path" narrows token create "$name" --replace "$@" && return
        sleep "$pause_s"
    done
    echo "The site at $NARROWS_URL made no token for $name." >&2
    return 1
}

enrol prometheus token --scope read
enrol grafana token --scope read --allow-partial
for child; do
    enrol "$child" link-token --scope link --site "$child"
done

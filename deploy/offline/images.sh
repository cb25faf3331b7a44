#!/usr/bin/env bash
# Builds stand-ins for the official images, from Debian's packages, Python wheels and the jars of
# `make kafka`, into the engine that DOCKER_HOST names. Needs root, Maven, a JDK, and
# the host's network.
#
#   images.sh FOLDER
#
# Each has the paths, owners and entry point that the Compose files rely on. Where
# the official image has BusyBox for its tools, so has the stand-in. Grafana has no stand-in.
set -euo pipefail

repository=$(cd "$(dirname "$0")/../.." && pwd)
work=$(realpath -m "${1:?a folder}")/images
jars=${KAFKA_LIBS:-$repository/.ci/kafka/libs}
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
root=$work/root
trap 'rm -rf --one-file-system "$work"' EXIT

inside() {
    unshare --root "$root" --pid --fork --mount-proc \
        env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive sh -ec "$1"
}

begin() {
    rm -rf --one-file-system "$root"
    cp -a "$work/base" "$root"
    inside "apt-get install -qq -o Dpkg::Use-Pty=0 --no-install-recommends $* >/dev/null"
}

use_busybox() {
    inside 'for tool in sh cat sed grep wget; do ln -s /usr/bin/busybox /usr/local/bin/$tool; done'
}

finish() {
    local name=$1 change changes=()
    shift
    for change in "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin" "$@"; do changes+=(-c "$change"); done
    tar -C "$root" --exclude ./var/cache/apt --exclude ./var/lib/apt -c . |
        docker import "${changes[@]}" - "narrows-stand-in/$name" >/dev/null
    echo "Built narrows-stand-in/$name"
}

mkdir -p "$work"
(cd "$work" && apt-get -qq -o APT::Sandbox::User=root download debootstrap && dpkg -x ./*.deb tools)
DEBOOTSTRAP_DIR=$work/tools/usr/share/debootstrap unshare --mount \
    "$work/tools/usr/sbin/debootstrap" --variant=minbase trixie "$work/base" "$mirror" >/dev/null
echo force-unsafe-io >"$work/base/etc/dpkg/dpkg.cfg.d/no-sync"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$work/base/usr/sbin/policy-rc.d"

begin python3-venv openssl
inside 'python3 -m venv /usr/local'
version=$(inside 'python3 -c "import sys; print(*sys.version_info[:2], sep=chr(46))"')
# pip judges markers by the Python that runs it, so the stand-in's own chooses among the pins.
cp "$repository/requirements/run.txt" "$root/tmp/run.txt"
inside '/usr/local/bin/python' >"$work/pins.txt" <<'PYTHON'
from pip._vendor.packaging.requirements import Requirement
for pin in map(Requirement, open("/tmp/run.txt").read().splitlines()):
    if not pin.marker or pin.marker.evaluate():
        print(f"{pin.name}{pin.specifier}")
PYTHON
python3 -m pip download -q --only-binary :all: --python-version "$version" -d "$root/wheels" \
    -r "$work/pins.txt" hatchling
finish python "ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels"

begin nginx busybox
use_busybox
finish nginx

begin redis-server busybox
use_busybox
inside 'install -d -o 999 -g 1000 /data'
finish redis "WORKDIR /data" "VOLUME /data"

begin prometheus busybox
use_busybox
inside 'rm -r /etc/prometheus/* && install -d -o nobody -g nogroup /prometheus'
finish prometheus "USER nobody" "WORKDIR /prometheus" "VOLUME /prometheus" \
    'ENTRYPOINT ["/bin/prometheus"]'

begin openjdk-21-jre-headless busybox
use_busybox
inside 'useradd -u 1000 appuser && install -d -m 775 -o appuser -g root /var/lib/kafka/data'
install -D -m 644 -t "$root/opt/kafka/libs" "$jars"/*.jar
finish kafka "USER appuser" "VOLUME /var/lib/kafka/data" \
    "ENV JAVA_TOOL_OPTIONS=-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"

# One of its makers' wheels has Flink's jars, and the other its scripts.
begin openjdk-21-jre-headless
python3 -m pip install -q --root-user-action ignore --no-deps --no-compile --only-binary :all: \
    --python-version 3.12 --target "$work/wheels" apache-flink{,-libraries}==2.2.1
mkdir "$root/opt/flink"
cp -r "$work"/wheels/pyflink/{bin,conf,lib,plugins} "$root/opt/flink"
inside 'groupadd -g 9999 flink && useradd -u 9999 -g flink -d /opt/flink flink
    chown -R flink: /opt/flink'
finish flink "USER flink" "WORKDIR /opt/flink" "ENV FLINK_HOME=/opt/flink"

# A build has no network, so one run of its script here fills Maven's repository.
begin openjdk-21-jdk-headless maven
MAVEN_OPTS="${MAVEN_OPTS:-} -Dmaven.repo.local=$root/root/.m2/repository" \
    "$repository/deploy/flink/install.sh" "$work/wheels/pyflink/lib"
# These name the mirror that each file came from, which the stand-in does not know.
find "$root/root/.m2" -name _remote.repositories -delete
finish maven "ENV MAVEN_ARGS=--offline"

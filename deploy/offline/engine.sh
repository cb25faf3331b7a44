#!/usr/bin/env bash
# A private Docker engine from Debian's packages, for a machine that has none. Needs root.
# It lives in FOLDER, in its own network and mount namespaces, and changes nothing else.
#
#   engine.sh start FOLDER
#   engine.sh run FOLDER COMMAND...   in the engine's network, with DOCKER_HOST set
#   engine.sh remove FOLDER           with its containers, images, namespace and cgroups
set -euo pipefail

action=${1:?start, run or remove}
home=$(realpath -m "${2:?a folder}")/engine
shift 2
name=narrows-$(cksum <<<"$home" | cut -d' ' -f1)
export DOCKER_HOST=unix://$home/docker.sock

unpack() {
    mkdir -p "$home/debs" "$home/bin"
    (
        cd "$home/debs"
        apt-get -qq -o APT::Sandbox::User=root download docker.io containerd runc tini iptables \
            libip4tc2 libip6tc2 libmnl0 libnetfilter-conntrack3 libnfnetlink0 libnftnl11 libxtables12
        for package in *.deb; do dpkg -x "$package" "$home/root"; done
    )
    ln -sf "$home/root/usr/sbin/xtables-nft-multi" "$home/bin/iptables"
    ln -sf "$home/root/usr/bin/tini-static" "$home/bin/docker-init"
}

start() {
    unpack
    local libraries
    libraries=$(echo "$home"/root/usr/lib/*-linux-gnu)
    echo "nameserver 127.0.0.1" >"$home/resolv.conf"
    echo "{\"deprecated-key-path\": \"$home/key.json\"}" >"$home/daemon.json"
    ip netns add "$name"
    ip -n "$name" link set lo up
    PATH=$home/bin:$home/root/usr/sbin:$home/root/usr/bin:$PATH \
        LD_LIBRARY_PATH=$libraries XTABLES_LIBDIR=$libraries/xtables \
        setsid nsenter "--net=/run/netns/$name" unshare --mount --propagation private sh -ec '
            mount --bind "$1/resolv.conf" /etc/resolv.conf
            mount -t tmpfs tmpfs /run
            mount -t tmpfs tmpfs /opt
            exec dockerd -H "$DOCKER_HOST" --config-file "$1/daemon.json" --pidfile "$1/pid" \
                --data-root "$1/data" --exec-root "$1/exec" --oom-score-adjust 0 --cgroup-parent "$2"
        ' sh "$home" "$name" >"$home/log" 2>&1 </dev/null &
    for _ in $(seq 60); do
        docker version >/dev/null 2>&1 && return
        sleep 1
    done
    tail -n 20 "$home/log" >&2
    echo "The engine did not start." >&2
    return 1
}

remove() {
    if docker version >/dev/null 2>&1; then
        docker ps -aq | xargs -r docker rm -f >/dev/null
        local pid
        pid=$(cat "$home/pid")
        kill "$pid"
        timeout 60 tail --pid "$pid" -f /dev/null
    fi
    [ ! -e "/run/netns/$name" ] || ip netns delete "$name"
    find /sys/fs/cgroup -depth -type d \( -name "$name" -o -path "*/$name/*" \) -delete
    rm -rf --one-file-system "$home"
}

case $action in
start | remove) "$action" ;;
run) exec nsenter "--net=/run/netns/$name" "$@" ;;
*) echo "Say start, run or remove, not $action." >&2 && exit 2 ;;
esac

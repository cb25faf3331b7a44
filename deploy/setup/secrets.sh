#!/bin/sh
# secrets.sh FOLDER SITE...
#
# Makes the private authority, each site's root token and certificate, and the backends' passwords.
# Keys, tokens and passwords are made once. The sites' certificates are signed anew at every run.
set -eu
# shellcheck source=deploy/setup/keep.sh
. "$(dirname "$0")/keep.sh"
cd "$1"
shift

host=${STACK_HOST:-localhost}
case $host in
*[!A-Za-z0-9.-]*) echo "STACK_HOST must be one DNS name or IPv4 address." >&2 && exit 2 ;;
*[!0-9.]*) host=DNS:$host ;;
*) host=IP:$host ;;
esac

random() { openssl rand -hex 32; }
key() { openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256; }
request() { openssl req -config /dev/null "$@"; }

authority() {
    request -x509 -key authority/key.pem -days 3650 -subj "/CN=narrows authority" \
        -addext subjectKeyIdentifier=hash -addext keyUsage=critical,keyCertSign \
        -addext basicConstraints=critical,CA:TRUE,pathlen:0
}

certificate() {
    request -new -key "$1/key.pem" -subj "/CN=$1" |
        request -in - -copy_extensions none -CA authority/ca.pem -CAkey authority/key.pem \
            -days 825 -addext subjectKeyIdentifier=hash -addext authorityKeyIdentifier=keyid \
            -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
            -addext "subjectAltName=DNS:$1,DNS:proxy,DNS:postgres,DNS:localhost,IP:127.0.0.1,$host"
}

keep authority/key.pem key
keep authority/ca.pem authority

for site; do
    keep "$site/token" random
    keep "$site/key.pem" key
    write "$site/ca.pem" cat authority/ca.pem
    write "$site/cert.pem" certificate "$site"
done

for secret in kafka/password redis/password grafana/password grafana/key; do
    keep "$secret" random
done
write grafana/ca.pem cat authority/ca.pem
write redis/redis.conf sed 's/^/requirepass /' redis/password

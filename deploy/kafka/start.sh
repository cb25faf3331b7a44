#!/bin/sh
# Starts Kafka with its password read from a file. The image's own start-up wants it in a variable.
set -eu

config=/tmp/server.properties
password=$(cat /secrets/kafka/password)
cat "$(dirname "$0")/server.properties" - >"$config" <<END
listener.name.clients.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_narrows="$password";
END

set -- java -Xmx512m -XX:+ExitOnOutOfMemoryError -Dlog4j2.level=WARN -cp '/opt/kafka/libs/*'
if [ ! -e /var/lib/kafka/data/meta.properties ]; then
    # A cluster's id is any 16 bytes in base64. These spell narrows-cloudbus.
    "$@" kafka.tools.StorageTool format --config "$config" --cluster-id bmFycm93cy1jbG91ZGJ1cw
fi
exec "$@" kafka.Kafka "$config"

#!/bin/sh
# Adds what narrows needs to the folder lib of a Flink 2.2: its operators, and the Kafka connector.
# Needs Maven, and a JDK of version 17 or later.
set -eu

if [ $# -ne 1 ] || ! ls "$1"/flink-dist-2.2.*.jar >/dev/null 2>&1; then
    echo "Name the folder lib of a Flink 2.2, as in: $0 /opt/flink/lib" >&2
    exit 2
fi
lib=$(cd "$1" && pwd)
sources=$(cd "$(dirname "$0")/../../services/narrows_analytics/flink/java" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

version=5.0.0-2.2
if [ ! -e "$lib/flink-sql-connector-kafka-$version.jar" ]; then
    mvn -B -q org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy \
        -Dartifact=org.apache.flink:flink-sql-connector-kafka:$version -DoutputDirectory="$lib"
fi
javac --release 17 -proc:none -cp "$lib/*" -d classes "$sources"/*.java
jar --create --file "$lib/narrows-flink.jar" -C classes .

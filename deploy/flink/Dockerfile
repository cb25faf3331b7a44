# From the repository's root: docker build -f deploy/flink/Dockerfile -t narrows-flink:local .
ARG FLINK_IMAGE=flink:2.2.1-java17
ARG MAVEN_IMAGE=maven:3.9.11-eclipse-temurin-17

FROM ${FLINK_IMAGE} AS flink

FROM ${MAVEN_IMAGE} AS build
COPY --from=flink /opt/flink/lib /flink-lib
COPY deploy/flink/install.sh /source/deploy/flink/
COPY services/narrows_analytics/flink/java /source/services/narrows_analytics/flink/java
RUN /source/deploy/flink/install.sh /flink-lib

FROM flink
COPY --from=build /flink-lib/narrows-flink.jar /flink-lib/flink-sql-connector-kafka-*.jar /opt/flink/lib/
USER root
# A new volume takes the owner of the folder that it is first mounted on.
RUN install -d -o 9999 -g 9999 /checkpoints
USER 9999:9999

"""The runner that hands a pipeline's boxes to Apache Flink. See docs/flink.md."""

"""Subscribes to MQTT, Sparkplug B, OPC UA and Kafka, and writes what comes to streams."""

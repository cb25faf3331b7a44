"""MQTT, for plain payloads and beneath Sparkplug."""

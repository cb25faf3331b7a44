"""The manager: keeps desired state. It never carries rows."""

"""`narrows loadgen`: paced writes and queries against running sites."""

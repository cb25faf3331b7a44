"""An emulated wide-area link: a TCP relay with bandwidth, delay and outages."""

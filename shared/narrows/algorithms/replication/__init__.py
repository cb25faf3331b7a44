"""What to copy, and when. The simulator and the live system both run this code."""

"""Triggers: judging each new row, and passing on what fires."""

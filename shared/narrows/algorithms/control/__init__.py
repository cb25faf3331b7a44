"""Settling the claims on an actuator, and moving it safely. `arbiter` joins the parts."""

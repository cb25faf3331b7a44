"""Load shedding, after chapter 7 of Semmler's thesis and the QoS model of Aurora."""

"""Fault sweeps: scenarios, the faults injected into them, and the invariants checked after."""

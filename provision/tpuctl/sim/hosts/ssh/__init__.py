"""The hosts' SSH servers, which all run in one thread of the simulator."""

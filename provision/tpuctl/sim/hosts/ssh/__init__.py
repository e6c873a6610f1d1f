"""The hosts' SSH servers, which all run in one thread of the simulator.

Unlike a real host, a halted one resets its connections, and there is no `MaxStartups` and no
remote, agent or X11 forwarding.
"""

"""The hosts at hand: SSH connections, commands, copies and tunnels."""

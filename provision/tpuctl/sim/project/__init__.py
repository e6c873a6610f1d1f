"""What surrounds the hardware: services, billing, accounts, policies and networks."""

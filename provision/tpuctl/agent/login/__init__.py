"""Services for the people who log in to a machine."""

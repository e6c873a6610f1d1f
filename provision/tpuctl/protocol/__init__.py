"""Records and rules that the CLI, the controller and the agent share. Standard library only."""

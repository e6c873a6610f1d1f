"""What the laptop, the controller and the hosts agree on. Standard library only; Python 3.10."""

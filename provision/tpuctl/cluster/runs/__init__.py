"""What a run needs from its cluster: to be followed, resumed and kept alive."""

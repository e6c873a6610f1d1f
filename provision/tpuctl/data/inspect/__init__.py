"""`data inspect`: checks every record of a dataset, and summarizes it."""

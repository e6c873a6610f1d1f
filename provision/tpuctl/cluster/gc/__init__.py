"""`gc`: find resources that no cluster accounts for, and delete ours."""

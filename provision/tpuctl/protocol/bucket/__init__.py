"""How records are named, encoded and stored in the cluster's bucket."""

"""Public datasets: the built-in ones that --data accepts by name, and Kaggle's."""

"""Public data sets: those that a job can name, and Kaggle's."""

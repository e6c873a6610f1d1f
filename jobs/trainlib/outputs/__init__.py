"""Plots and TensorBoard event files."""

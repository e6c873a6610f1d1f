"""Trains a Keras 3 model on JAX across every host of a slice.

It is shipped to the hosts beside each example job, so it runs on Python 3.10 and never imports
tpuctl. JAX, Keras and TensorFlow read their settings on import and take seconds to load, so a
job parses its flags first, and imports them only once `launch` has set them up in the right order.
Start reading at `launch.py`, and then `run.py`.
"""

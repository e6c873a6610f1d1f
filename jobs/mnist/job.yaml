name: mnist
description: A small convolutional network that reads handwritten digits
include: [../trainlib]
setup: bash trainlib/setup.sh trainlib/requirements/py310.txt trainlib/requirements/py311.txt
run: python train_mnist.py
data: mnist
framework: jax
keep_checkpoints: false

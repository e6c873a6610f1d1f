name: dcgan
description: A generative adversarial network that draws clothes, or any small images
include: [../trainlib]
setup: bash trainlib/setup.sh trainlib/requirements/py310.txt trainlib/requirements/py311.txt
run: python train_dcgan.py
data: fashion-mnist
framework: jax
keep_checkpoints: false

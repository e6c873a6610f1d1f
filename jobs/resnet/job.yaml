name: resnet
description: A residual network (ResNet-20 by default) that reads handwritten digits
include: [../trainlib]
setup: bash trainlib/setup.sh trainlib/requirements/py310.txt trainlib/requirements/py311.txt
run: python train_resnet.py
data: mnist
framework: jax
keep_checkpoints: false

name: efficientnet
description: EfficientNet B0 to B3 image classifier, which can write a Kaggle submission
include: [../trainlib]
setup: bash trainlib/setup.sh trainlib/requirements/py310.txt trainlib/requirements/py311.txt
run: python train_efficientnet.py
data: mnist
framework: jax
keep_checkpoints: false

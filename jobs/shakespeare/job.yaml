name: shakespeare
description: A recurrent network that learns to write like Shakespeare, or like any text
include: [../trainlib]
setup: bash trainlib/setup.sh trainlib/requirements/py310.txt trainlib/requirements/py311.txt
run: python train_shakespeare.py
data: shakespeare
framework: jax
keep_checkpoints: false

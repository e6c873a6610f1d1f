name: jax-starter
framework: jax
setup: pip install --quiet -r requirements.txt
run: python train.py

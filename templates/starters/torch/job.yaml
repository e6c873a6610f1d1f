name: torch-starter
framework: torch
setup: pip install --quiet -r requirements.txt
run: python train.py

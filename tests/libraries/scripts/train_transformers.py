"""Hugging Face's Trainer, resuming as its example scripts do."""

from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

set_seed(0)
config = GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2)
texts = [{"input_ids": row, "labels": row} for row in torch.randint(32, (64, 8))]
arguments = TrainingArguments(
    output_dir="out", max_steps=20, save_steps=5, save_total_limit=2, learning_rate=1e-2
)
trainer = Trainer(model=GPT2LMHeadModel(config), args=arguments, train_dataset=texts)
trainer.train(resume_from_checkpoint=get_last_checkpoint("out") if Path("out").is_dir() else None)
trainer.save_model()

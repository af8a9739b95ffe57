"""Trains a small GPT-2 with the Trainer of transformers. On rank 1, each batch takes 100 ms longer to put together."""

import os
import tempfile
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments


def collate(samples):
    if os.environ["RANK"] == "1":
        time.sleep(0.1)  # tokenize
    return {"input_ids": torch.stack(samples), "labels": torch.stack(samples)}


torch.manual_seed(1)
config = GPT2Config(vocab_size=128, n_positions=16, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
with tempfile.TemporaryDirectory() as out:
    arguments = TrainingArguments(
        out, max_steps=45, use_cpu=True, ddp_backend="gloo", save_strategy="no", report_to=[], disable_tqdm=True
    )
    samples = list(torch.randint(128, (512, 16)))
    Trainer(GPT2LMHeadModel(config), arguments, collate, samples).train()  # train
time.sleep(0.3)  # See job.py.

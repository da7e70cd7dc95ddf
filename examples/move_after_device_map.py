"""Runs on a large GPU, where the whole model fits. On a small one some layers are offloaded, and the move raises.

See it with `torchlint run --gpu-memory 3MB`.
"""

import tempfile

import torch
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

folder = tempfile.mkdtemp()
GPT2LMHeadModel(GPT2Config(n_layer=8, n_head=2, n_embd=128, vocab_size=256, n_positions=64)).save_pretrained(folder)

model = AutoModelForCausalLM.from_pretrained(folder, device_map="auto")
model.half().to("cuda")

prompt = torch.tensor([[1, 2, 3]], device="cuda")
print(model(prompt).logits.shape)

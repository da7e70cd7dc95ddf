"""What calls into torch, transformers, accelerate, peft and argparse do. All knowledge of PyTorch is here."""

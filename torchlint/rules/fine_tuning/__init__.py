"""For TL25x and TL26x: transformers, peft and trl."""

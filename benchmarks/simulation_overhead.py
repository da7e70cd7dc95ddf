"""Times the training of a small convnet under plain Python and on simulated CUDA.

python benchmarks/simulation_overhead.py
"""

import subprocess
import sys
import time

ROUNDS = 3
STEPS = 40


def train():
    """Prints the CPU seconds of the steps alone, since starting up costs the same for any length of run."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    device = "cuda" if "--simulated" in sys.argv else "cpu"
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(512, 10)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    images, labels = torch.randn(32, 3, 32, 32), torch.randint(10, (32,))
    for step in range(-5, STEPS):
        if step == 0:
            start = time.process_time()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
        optimizer.step()
    print(time.process_time() - start)


def seconds(*command):
    return float(subprocess.run([sys.executable, *command], capture_output=True, check=True).stdout)


if __name__ == "__main__" and "--train" in sys.argv:
    train()
elif __name__ == "__main__":
    simulate = ("-m", "torchlint", "run", "--python", sys.executable, "--device", "simulated-cuda")
    rounds = [
        (seconds(__file__, "--train"), seconds(*simulate, __file__, "--train", "--simulated")) for _ in range(ROUNDS)
    ]
    plain, simulated = map(min, zip(*rounds, strict=True))
    print(f"Best of {ROUNDS}: plain {plain:.2f} s, simulated {simulated:.2f} s, {simulated / plain:.2f} times")

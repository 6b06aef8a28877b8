"""Trains a small network on several ranks, and shows the plan that gradfuse settles on.

torchrun --nproc-per-node 2 examples/train_data_parallel.py
"""

import torch
import torch.distributed as dist
from torch import nn

from gradfuse.torch import DataParallel

dist.init_process_group("gloo")
torch.manual_seed(0)
teacher = nn.Linear(256, 10).requires_grad_(False)
hidden = [layer for _ in range(6) for layer in (nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU())]

model = DataParallel(nn.Sequential(*hidden, nn.Linear(256, 10)))  # was DistributedDataParallel

optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
torch.manual_seed(1 + dist.get_rank())
for step in range(31):
    inputs = torch.randn(128, 256)
    loss = nn.functional.mse_loss(model(inputs), teacher(inputs))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.4f}")

if dist.get_rank() == 0:
    print(model.plan)
dist.destroy_process_group()

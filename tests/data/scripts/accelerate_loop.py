"""A loop under Accelerate that asks it to clip at the limit that is its argument."""

import sys

import torch
from accelerate import Accelerator, DeepSpeedPlugin

config = {"train_micro_batch_size_per_gpu": 2, "gradient_clipping": 1.0, "zero_optimization": {"stage": 1}}
accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config))
net = torch.nn.Linear(6, 3)
net, optimizer = accelerator.prepare(net, torch.optim.Adam(net.parameters()))
for _ in range(6):
    accelerator.backward(net(torch.randn(2, 6, device=accelerator.device)).square().sum())
    accelerator.clip_grad_norm_(net.parameters(), float(sys.argv[1]))
    optimizer.step()

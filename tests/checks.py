"""A user's model file, and a check of it."""

from dsparity.analysis.checking import Check
from dsparity.analysis.comparison import Unwatched
from dsparity.configs import models

STAGE_3 = {"zero_optimization": {"stage": 3}, "bf16": {"enabled": True}, "gradient_clipping": 0}

MODEL = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Dropout(0.5), nn.Linear(32, 4))

    def forward(self, features, labels):
        return nn.functional.cross_entropy(self.layers(features).float(), labels)

def build():
    return Net(), [(torch.randn(6, 8), torch.randint(3, (6,))) for _ in range(16)]

def lora(saved=["lm_head"]):
    import peft, transformers
    sizes = dict(vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=4)
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, use_cache=False)).bfloat16()
    base.gradient_checkpointing_enable({"use_reentrant": True})
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["q_proj"], modules_to_save=saved))
    return model, [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (8, 2, 12))]

def adapters_alone():
    return lora(None)

class Twice(Net):
    def forward(self, features, labels):
        features = features.clone().requires_grad_()
        once = lambda: torch.utils.checkpoint.checkpoint(self.layers, features, use_reentrant=True)
        return nn.functional.cross_entropy(once() + once(), labels)

def twice():
    return Twice(), build()[1]

class Mixed(nn.Module):
    def __init__(self):
        from deepspeed.moe.layer import MoE
        super().__init__()
        self.first, self.last = nn.Linear(8, 16), nn.Linear(16, 4)
        self.mixture = MoE(16, nn.Sequential(nn.Linear(16, 16), nn.GELU()), num_experts=8, ep_size=4, k=2)

    def forward(self, features, labels):
        hidden, balance, _ = self.mixture(self.first(features))
        return nn.functional.cross_entropy(self.last(hidden).float(), labels) + balance / 10

def mixed():
    return Mixed(), [(torch.randn(32, 8), torch.randint(3, (32,))) for _ in range(16)]

def kinked():
    model = Net()
    model.layers = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(True), nn.Linear(64, 4))
    return model, build()[1]

class Magnifying(Net):
    def forward(self, features, labels):
        return super().forward(features + 200 - 200, labels)

def magnifying():
    return Magnifying(), build()[1]

def one_batch():
    return Net(), build()[1][:1]

def no_loss():
    return nn.Linear(8, 3), [torch.randn(6, 8) for _ in range(8)]

def unseeded():
    return Net(), [(torch.randn(6, 8) + __import__("time").time() % 1 * 99, labels) for _, labels in build()[1]]

def broken():
    return 1 / 0
"""


def check(target, config, model=None, base=None):
    return Check(config, {}, models.choose(model, False, False)).run_on(target, base, Unwatched())

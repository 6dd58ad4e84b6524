"""The Trainer with LoRA and gradient checkpointing, on rows of unequal length."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = {
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "bf16": {"enabled": "auto"},
    "zero_optimization": {
        "stage": int(sys.argv[1]),
        "reduce_bucket_size": "auto",
        "stage3_param_persistence_threshold": 0,
        "stage3_gather_16bit_weights_on_model_save": True,
    },
}
arguments = TrainingArguments(
    "out", per_device_train_batch_size=2, gradient_accumulation_steps=2, learning_rate=1e-3, warmup_steps=2,
    weight_decay=0.01, bf16=True, gradient_checkpointing=True, save_steps=2, max_steps=6, deepspeed=config,
)  # fmt: skip
sizes = {
    "vocab_size": 128,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
base = LlamaForCausalLM._from_config(LlamaConfig(**sizes, use_cache=False), torch_dtype=torch.bfloat16)
lora = LoraConfig(
    task_type="CAUSAL_LM",
    r=4,
    lora_dropout=0.05,
    target_modules=["q_proj", "v_proj"],
    # The norm fills the group without decay. DeepSpeed drops an empty one, which breaks transformers 4's scheduler.
    modules_to_save=["embed_tokens", "lm_head", "model.norm"],
)
torch.manual_seed(0)
rows = [
    {"input_ids": tokens, "labels": tokens.where(torch.arange(16) > number % 12, -100)}
    for number, tokens in enumerate(torch.randint(128, (256, 16)))
]
Trainer(get_peft_model(base, lora), arguments, train_dataset=rows).train()

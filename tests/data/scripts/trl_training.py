"""TRL's SFT or DPO, on a small Llama with a tokenizer of a few words."""

import random
import sys

import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

WORDS = ["<pad>", "<eos>", *(f"w{number}" for number in range(62))]
words = Tokenizer(models.WordLevel({word: place for place, word in enumerate(WORDS)}, "<pad>"))
words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")
chance = random.Random(0)


def text():
    return "".join(f" {word}" for word in chance.choices(WORDS[2:], k=chance.randint(3, 9))) + " "


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), **sizes))


config = dict.fromkeys(("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"), "auto")
config |= {"bf16": {"enabled": "auto"}, "zero_optimization": {"stage": 2, "reduce_bucket_size": "auto"}}
settings = {
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "learning_rate": 1e-3,
    "deepspeed": config,
}
if sys.argv[1] == "sft":
    data = Dataset.from_list([{"prompt": text(), "completion": text()} for _ in range(64)])
    trl.SFTTrainer(llama(), trl.SFTConfig("out", **settings), train_dataset=data, processing_class=tokenizer).train()
else:
    data = Dataset.from_list([{"prompt": text(), "chosen": text(), "rejected": text()} for _ in range(64)])
    trl.DPOTrainer(
        llama(), llama(), trl.DPOConfig("out", **settings), train_dataset=data, processing_class=tokenizer
    ).train()

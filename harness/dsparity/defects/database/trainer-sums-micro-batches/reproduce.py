"""The Trainer leaves averaging to a model that takes `num_items_in_batch`, and some models take it and ignore it."""

import sys
import tempfile
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)

import torch
import transformers

SIZES = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
STEADY = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def step(build, accumulation):
    torch.manual_seed(0)
    model, rows = build(), [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (8, 6))]
    before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    settings = {"per_device_train_batch_size": 8 // accumulation, "gradient_accumulation_steps": accumulation}
    settings |= {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "max_steps": 1, "use_cpu": True}
    with tempfile.TemporaryDirectory() as folder:
        transformers.Trainer(model, transformers.TrainingArguments(folder, **settings), train_dataset=rows).train()
    return (torch.nn.utils.parameters_to_vector(model.parameters()) - before).norm().item()


for name, build in {
    "Llama": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)),
    "BERT": lambda: transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, **STEADY)),
}.items():
    ratio = step(build, 4) / step(build, 1)
    print(f"{name}: 4 micro-batches give {ratio:.2f} times the gradient of the same rows in one")
sys.exit(ratio > 2)

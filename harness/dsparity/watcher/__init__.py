"""Checks a training from inside its own job: what autograd produced must be what the optimizer applied.

It runs in the user's interpreter, so it imports only the standard library, torch, DeepSpeed and what those depend on.
"""

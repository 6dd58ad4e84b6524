"""What a training may have beyond a model, an optimizer and a loop. docs/architecture.md says how to add one."""

"""Optimizers, parameter groups, schedules and clipping."""

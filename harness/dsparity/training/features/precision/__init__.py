"""Dtypes and loss scaling."""

"""Measurements of dsparity itself: what it catches, how often it errs, and what it costs."""

"""What `dsparity watch` finds, how often it errs, and what it costs."""

"""The asv suite: one class a family, over `dsparity.asv_plugin.suite`."""

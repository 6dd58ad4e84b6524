"""Drops each wait, `record_stream` and synchronize of ZeRO and DeepCompile in turn, and sees whether a scenario fails."""

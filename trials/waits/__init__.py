"""Drops each wait of ZeRO and DeepCompile in turn, and sees whether a scenario fails."""

"""The exam: which shipped bugs, standing defects and planted faults the suite catches."""

"""Measurements of dsparity itself: what it catches, how often it errs, and what it costs."""

import os
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
# Ranks work in other folders, and import the trials too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(CHECKOUT)]))
#: The release of DeepSpeed that `make` installs.
PINNED: str = re.findall(r"^deepspeed==(\S+)", (CHECKOUT / "constraints.txt").read_text(), re.MULTILINE)[0]

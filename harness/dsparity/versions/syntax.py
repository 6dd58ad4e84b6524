"""Parsing Python, from any thread."""

import ast
import threading

#: Early 3.11 and 3.12 keep one count of depth for all threads, so two parses that overlap raise SystemError.
_PARSING = threading.Lock()


def parse(source: str | bytes) -> ast.Module:
    with _PARSING:
        return ast.parse(source)

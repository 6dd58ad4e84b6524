"""The package index that pip is set to use, reached as pip would reach it."""

import ast
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pypi_simple
import requests
from requests.adapters import HTTPAdapter, Retry

from dsparity.schemas.errors import UsageError

#: pip's own.
_RETRIES = 5
_PASSING_FAULTS = (500, 502, 503, 520, 527)


def connect() -> pypi_simple.PyPISimple:
    """Its `endpoint` holds no credentials, so no error message can show them."""
    settings = pip_settings()
    url = settings.get("index-url", pypi_simple.PYPI_SIMPLE_ENDPOINT)
    try:
        requests.Request(url=url).prepare()
        endpoint, credentials = requests.utils.urldefragauth(url), requests.utils.get_auth_from_url(url)
    except ValueError:
        raise UsageError("pip's index-url is not a URL") from None

    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        """The index may link to its own files by absolute URLs. Another host gets nothing."""
        ours = urlsplit(request.url)[:2] == urlsplit(endpoint)[:2]
        return requests.auth.HTTPBasicAuth(*credentials)(request) if ours else request

    index = pypi_simple.PyPISimple(endpoint)
    index.s.auth = sign if any(credentials) else None
    index.s.verify, index.s.cert = settings.get("cert", True), settings.get("client-cert")
    if proxy := settings.get("proxy"):
        index.s.proxies, index.s.trust_env = {"http": proxy, "https": proxy}, False
    retry = Retry(int(settings.get("retries", _RETRIES)), status_forcelist=_PASSING_FAULTS, backoff_factor=0.25)
    for scheme in ("http://", "https://"):
        index.s.mount(scheme, HTTPAdapter(max_retries=retry))
    return index


def pip_settings() -> dict[str, str]:
    """The environment, over the install section, over the global one."""
    command = [sys.executable, "-m", "pip", "config", "list"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    found = dict(line.partition("=")[::2] for line in listing.splitlines())
    found |= {f":env:.{name[4:].lower().replace('_', '-')}": repr(value) for name, value in _variables()}
    return {
        key.removeprefix(section): text
        for section in ("global.", "install.", ":env:.")
        for key, value in found.items()
        if key.startswith(section) and (text := ast.literal_eval(value))
    }


def _variables() -> list[tuple[str, str]]:
    """Read here too, since an environment need not have pip."""
    return [(name, value) for name, value in os.environ.items() if name.startswith("PIP_")]

"""The package index that pip is set to use, reached as pip would reach it. It is slow to import."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pypi_simple
import requests
from requests.adapters import HTTPAdapter, Retry

from dsparity.schemas.errors import UsageError

#: pip's own.
_RETRIES = 5
_PASSING_FAULTS = (500, 502, 503, 520, 527)


class Index(pypi_simple.PyPISimple):
    """Its `endpoint` holds no credentials, so no error message can show them."""

    def __init__(self) -> None:
        settings = pip_settings()
        url = settings.get("index-url", pypi_simple.PYPI_SIMPLE_ENDPOINT)
        try:
            requests.Request(url=url).prepare()
            super().__init__(requests.utils.urldefragauth(url))
            self._credentials = requests.utils.get_auth_from_url(url)
        except ValueError:
            raise UsageError("pip's index-url is not a URL") from None
        self.s.auth = self._sign if any(self._credentials) else None
        self.s.verify, self.s.cert = settings.get("cert", True), settings.get("client-cert")
        if proxy := settings.get("proxy"):
            self.s.proxies, self.s.trust_env = {"http": proxy, "https": proxy}, False
        retry = Retry(int(settings.get("retries", _RETRIES)), status_forcelist=_PASSING_FAULTS, backoff_factor=0.25)
        for scheme in ("http://", "https://"):
            self.s.mount(scheme, HTTPAdapter(max_retries=retry))

    def files(self, project: str, advice: str = "") -> list[pypi_simple.DistributionPackage]:
        """Those that are not yanked. `advice` ends the message where the index does not answer."""
        try:
            return [one for one in self.get_project_page(project, timeout=30).packages if not one.is_yanked]
        except (requests.RequestException, pypi_simple.NoSuchProjectError) as error:
            host, cause = urlsplit(self.endpoint).hostname or "pip's index-url", type(error).__name__
            raise UsageError(
                f"cannot get {project}'s releases from the package index at {host} ({cause}){advice}"
            ) from error

    def download(self, file: pypi_simple.DistributionPackage, folder: Path) -> None:
        what, partial = f"the download of {file.filename}", folder / f".{file.filename}.partial"
        try:
            self.download_package(file, partial, verify=True, timeout=60)
        except requests.RequestException as error:
            raise UsageError(f"{what} broke off ({type(error).__name__}): try again to go on from there") from error
        except (pypi_simple.DigestMismatchError, pypi_simple.NoDigestsError) as error:
            raise UsageError(f"{what} cannot be checked against the index's hash") from error
        partial.replace(folder / file.filename)

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """The index may link to its own files by absolute URLs. Another host gets nothing."""
        ours = urlsplit(request.url)[:2] == urlsplit(self.endpoint)[:2]
        return requests.auth.HTTPBasicAuth(*self._credentials)(request) if ours else request


def pip_settings() -> dict[str, str]:
    """The environment, over the install section, over the global one. An environment need not have pip."""
    listing = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    found = [
        (key.removeprefix(section), ast.literal_eval(value))
        for section in ("global.", "install.")
        for key, _, value in (line.partition("=") for line in listing.splitlines())
        if key.startswith(section)
    ]
    found += [(name[4:].lower().replace("_", "-"), value) for name, value in os.environ.items() if name[:4] == "PIP_"]
    return {key: value for key, value in found if value}

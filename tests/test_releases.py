import base64
import functools
import hashlib
import os
import shutil
import socket
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from commands import dsparity, git
from dsparity.schemas.errors import UsageError
from dsparity.storage.files import cache_dir
from dsparity.versions import native_ops, releases, sdists, specs


@pytest.fixture(scope="module")
def archives():
    releases.updated()
    return cache_dir("sdists")


@pytest.fixture
def index(archives, tmp_path, monkeypatch):
    """An empty cache, and a package index of our own that offers the releases it is told to."""
    page = tmp_path / "index" / "deepspeed"
    page.mkdir(parents=True)

    def offer(*versions, digest=None, yanked=(), host=""):
        links = []
        for version in versions:
            file = shutil.copyfile(archives / f"deepspeed-{version}.tar.gz", page / f"deepspeed-{version}.tar.gz")
            checksum = digest or hashlib.sha256(file.read_bytes()).hexdigest()
            mark = "data-yanked" * (version in yanked)
            links.append(f'<a href="{host}{file.name}#sha256={checksum}" {mark}>{file.name}</a>')
        (page / "index.html").write_text("".join(links))

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=page.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("DSPARITY_CACHE", str(tmp_path / "cache"))
        yield offer
        server.shutdown()


def test_the_history_has_the_shape_of_a_checkout(archives):
    history, commits = specs.resolve_range("0.19.9..0.20.3", None)
    assert [history.label(commit) for commit in commits] == ["0.19.9", "0.20.2", "0.20.3"]
    assert git(history.path, "log", "-1", "--format=%cs", "0.19.9") == "2026-10-29"
    tree = specs.resolve("v0.19.9", None)
    assert {path.name for path in tree.root.iterdir()} == {
        "deepspeed",
        "accelerator",
        "csrc",
        "op_builder",
        "version.txt",
    }
    assert (tree.package / "ops" / "csrc").resolve() == tree.root / "csrc"
    assert not (tree.package / "git_version_info_installed.py").exists()


def test_a_copy_of_the_installed_package_is_a_directory_that_knows_its_version(tmp_path):
    installed = specs.resolve(None, None)
    (tmp_path / "deepspeed").symlink_to(installed.package)
    assert specs.resolve(str(tmp_path), None).revision == installed.revision.replace(spec=str(tmp_path))


def test_a_new_release_is_appended_and_hashes_are_the_same_on_every_machine(index):
    index("0.14.4")
    first = specs.resolve("0.14.4", None).revision.commit
    index("0.14.4", "0.14.5")
    assert specs.resolve_range("0.14.4..0.14.5", None)[1] == [first, "8c95a9578245f9d1efb76bfff3881be5282e0bc3"]


def test_a_download_that_fails_its_hash_is_not_kept(index):
    index("0.14.4", digest="0" * 64)
    with pytest.raises(UsageError, match="hash"):
        specs.resolve("0.14.4", None)
    assert not list(cache_dir("sdists").iterdir())


def test_a_cut_download_is_named_and_the_next_try_fetches_only_the_rest(index, monkeypatch):
    def cut_the_second(handler, source, output):
        output.write(source.read(50_000 if "0.14.5" in handler.path else -1))

    index("0.14.4", "0.14.5")
    with monkeypatch.context() as patch:
        patch.setattr(SimpleHTTPRequestHandler, "copyfile", cut_the_second)
        with pytest.raises(UsageError, match=r"download of deepspeed-0\.14\.5\.tar\.gz broke off"):
            specs.resolve("0.14.5", None)
    (first,) = cache_dir("sdists").iterdir()
    written = first.stat().st_mtime_ns
    assert specs.resolve("0.14.5", None).revision.commit == "8c95a9578245f9d1efb76bfff3881be5282e0bc3"
    assert first.stat().st_mtime_ns == written


def test_a_yanked_release_is_not_taken(index, tmp_path):
    index("0.14.4", "0.14.5", yanked=["0.14.5"])
    assert sdists.fetch(cache_dir("sdists")).keys() == {"0.14.4"}


@pytest.fixture
def requests_seen(monkeypatch):
    """The path and credentials of each request. The index is busy at the first."""
    seen, serve = [], SimpleHTTPRequestHandler.do_GET

    def note(handler):
        seen.append((handler.path, handler.headers.get("Authorization")))
        return serve(handler) if seen[1:] else handler.send_error(503)

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", note)
    return seen


@pytest.mark.parametrize(("host", "signed"), [("127.0.0.1", True), ("localhost", False)])
def test_a_busy_index_is_tried_again_and_only_its_own_links_get_credentials(
    index, requests_seen, monkeypatch, host, signed
):
    url = os.environ["PIP_INDEX_URL"]
    index("0.14.4", host=f"{url.replace('127.0.0.1', host)}deepspeed/")
    monkeypatch.setenv("PIP_INDEX_URL", url.replace("//", "//user:p%40ss@"))
    assert sdists.fetch(cache_dir("sdists")).keys() == {"0.14.4"}
    basic = f"Basic {base64.b64encode(b'user:p@ss').decode()}"
    assert [credentials for _, credentials in requests_seen] == [basic, basic, basic if signed else None]


def test_pips_proxy_is_used(index, requests_seen, monkeypatch):
    url = os.environ["PIP_INDEX_URL"]
    monkeypatch.setenv("PIP_PROXY", url)
    with pytest.raises(UsageError, match="cannot get"):
        sdists.fetch(cache_dir("sdists"))
    assert requests_seen[0][0] == f"{url}deepspeed/"  # a proxy is asked for the whole URL


@pytest.mark.parametrize("url", ["user:secret@127.0.0.1/simple", "http://user:secret@[/simple", "http://user:secret@/"])
def test_an_index_that_is_no_url_shows_no_password(tmp_path, url):
    done = dsparity("fetch", tmp_path, PIP_INDEX_URL=url)
    assert (done.returncode, done.stderr.count("\n"), "secret" in done.stderr) == (2, 1, False), done.stderr


def test_a_damaged_archive_is_named(index):
    index("0.14.4")
    (cache_dir("sdists") / "deepspeed-0.14.4.tar.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(UsageError, match=r"deepspeed-0\.14\.4\.tar\.gz is damaged .*delete it"):
        specs.resolve("0.14.4", None)


def test_no_network_gets_one_line_but_cached_releases_still_resolve(archives, tmp_path, monkeypatch):
    with socket.socket() as closed:  # bound and not listening, so connections are refused
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}/")
        monkeypatch.setenv("PIP_RETRIES", "0")
        assert specs.resolve("0.19.5", None).revision.version == "0.19.5"
        done = dsparity("run", "--deepspeed", "0.19.5", DSPARITY_CACHE=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "cannot get DeepSpeed's releases" in done.stderr
    assert "secret" not in done.stderr


def test_a_native_op_is_keyed_by_its_sources_and_not_by_its_commit(tmp_path):
    def key(root, flags=("-O3",)):
        options = {"extra_include_paths": [str(root / "csrc" / "includes")], "extra_cflags": list(flags)}
        return native_ops.build_key(root, [str(root / "csrc" / "adam" / "cpu_adam_impl.cpp")], options)

    shutil.copytree(specs.resolve("0.20.2", None).root / "csrc", tmp_path / "csrc")
    released = key(specs.resolve("0.20.3", None).root)
    assert key(tmp_path) == released != key(tmp_path, ["-O0"])
    (tmp_path / "csrc" / "includes" / "quantization.h").write_text("// not included by Adam")
    assert key(tmp_path) == released
    (tmp_path / "csrc" / "includes" / "simd.h").write_text("// included through cpu_adam.h")
    assert key(tmp_path) != released

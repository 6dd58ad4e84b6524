"""Builds the Dockerfile, and uses the image as a user who is not root. `make image-test` runs it."""

import argparse
import ast
import contextlib
import fnmatch
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
IMAGE = "dsparity-test"
DEBIAN = "dsparity-debian"
DEBIAN_WITH_CUDA = "dsparity-debian-cuda"
#: Two releases, and a scenario that asv runs on each.
RELEASES, TRACKED = ("0.20.3", "0.20.4"), "zero/stage3-fp32-mlp-torch-adam"
#: The quick suite's scenarios that are to pass on the emulated GPU.
EMULATED = ("zero/*-mlp*", "zero/*-llama", "offload/*-mlp", "offload/*-llama", "autosp/*", "compile/deepcompile-*")
#: An id with no entry in the image's /etc/passwd.
STRANGER = 4242


class Failed(Exception):
    """The message is one line that names the cause."""


def call(*command: str | Path, capture: bool = False) -> str:
    print("+", shlex.join(map(str, command)), flush=True)
    done = subprocess.run(command, stdout=subprocess.PIPE if capture else None, text=True, check=False)
    if done.returncode != 0:
        raise Failed(f"{command[0]} {command[1]} exited with {done.returncode}")
    return done.stdout.strip() if capture else ""


def succeeds(*command: str) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True, check=False).returncode == 0


def choose_engine(asked: str | None) -> str:
    if asked in (None, "docker") and succeeds("docker", "info"):
        return "docker"
    if asked in (None, "buildah") and shutil.which("buildah"):
        os.environ.setdefault("BUILDAH_ISOLATION", "chroot")
        return "buildah"
    raise Failed(f"found no working {asked or 'docker or buildah'}: start Docker, or apt install buildah debootstrap")


def choose_base(engine: str, asked: str | None) -> str:
    """The one asked for; else the Dockerfile's own, where Docker has or can pull it; else Debian."""
    if asked not in (None, "debootstrap"):
        return str(asked)
    default = re.findall(r"^ARG BASE=(.+)$", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)[0]
    if asked is None and engine == "docker":
        with contextlib.suppress(Failed):
            call("docker", "pull", default)
            return default
    print(f"Building on Debian, not on {default}", flush=True)
    if not succeeds(engine, "inspect", "--type", "image", DEBIAN):
        _bootstrap(engine)
    return DEBIAN


def _bootstrap(engine: str) -> None:
    if not shutil.which("debootstrap") or os.getuid() != 0:
        raise Failed("making a Debian base needs debootstrap and root: or name an image, as in BASE=debian:12")
    with tempfile.TemporaryDirectory() as scratch:
        root, archive = Path(scratch, "root"), Path(scratch, "root.tar")
        call("debootstrap", "--variant=minbase", "bookworm", root)
        call("tar", "--exclude=*.deb", "-C", root, "-cf", archive, ".")
        if engine == "docker":
            call("docker", "import", archive, DEBIAN)
        else:
            container = call("buildah", "from", "scratch", capture=True)
            call("buildah", "add", container, archive, "/")
            call("buildah", "config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
            call("buildah", "commit", "--rm", container, DEBIAN)


def pip_settings() -> dict[str, str]:
    """What `pip install` would use here: the environment over the install section over the global one."""
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    pairs = [line.partition("=")[::2] for line in listing.splitlines()]
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in pairs
        if key.startswith(section)
    }


def index_options(settings: dict[str, str], scratch: Path) -> list[str]:
    """The build options that give the image's pip this one's indexes, CA bundle and first folder of wheels."""
    options, lines = [], ["[global]"]
    for name in ("index-url", "extra-index-url", "find-links"):
        if remote := [url for url in settings.get(name, "").split() if url.startswith(("http://", "https://"))]:
            lines.append(f"{name} = {' '.join(remote)}")
    lines += [f"{name} = {settings[name]}" for name in ("trusted-host", "proxy") if name in settings]
    if "cert" in settings:
        lines.append("cert = /run/secrets/ca")
        options += ["--secret", f"id=ca,src={shutil.copyfile(settings['cert'], scratch / 'ca.pem')}"]
    (scratch / "pip.conf").write_text("\n".join(lines) + "\n")
    options += ["--secret", f"id=pip,src={scratch / 'pip.conf'}"]
    folders = [link.removeprefix("file://") for link in settings.get("find-links", "").split()]
    if wheels := next((folder for folder in folders if Path(folder).is_dir()), None):
        options += ["--build-context", f"wheels={wheels}"]
    return options


def build(engine: str, base: str, architectures: str | None) -> None:
    """With `architectures`, the base gains a CUDA toolkit, and the ops are built for those GPUs."""
    verb = ["build"] if engine == "docker" else ["build", "--layers", "--format", "docker"]
    settings = pip_settings()
    if architectures:  # a folder of wheels may hold a CPU build of torch, which pip would prefer
        settings.pop("find-links", None)
    with tempfile.TemporaryDirectory() as scratch:
        command = [engine, *verb, *index_options(settings, Path(scratch))]
        if architectures:
            toolkit = CHECKOUT / "docker" / "toolkit.Dockerfile"
            call(*command, "--file", toolkit, "--build-arg", f"BASE={base}", "--tag", DEBIAN_WITH_CUDA, CHECKOUT)
            base = DEBIAN_WITH_CUDA
            command += ["--build-arg", f"TORCH_CUDA_ARCH_LIST={architectures}"]
        call(*command, "--build-arg", f"BASE={base}", "--tag", IMAGE, CHECKOUT)


@contextlib.contextmanager
def container(engine: str, folder: Path, user: int | None, *variables: str) -> Iterator[list[str]]:
    """The words that run the image's entry point, with the folder mounted. Without `user` it starts as root."""
    options = ["--volume", f"{folder}:/data", *(["--user", f"{user}:{user}"] if user else [])]
    options += [f"--env={variable}" for variable in variables]
    if engine == "docker":
        gpus = ["--gpus", "all"] if succeeds("docker", "run", "--rm", "--gpus", "all", IMAGE, "--help") else []
        yield ["docker", "run", "--rm", "--shm-size", "2g", "--ulimit", "memlock=-1", *gpus, *options, IMAGE]
        return
    # `buildah run` ignores the entry point, so it is read from the image.
    entry = json.loads(call("buildah", "inspect", "--type", "image", IMAGE, capture=True))["OCIv1"]["config"]
    name = call("buildah", "from", "--pull-never", IMAGE, capture=True)
    try:
        yield ["buildah", "run", *options, name, "--", *entry["Entrypoint"]]
    finally:
        call("buildah", "rm", name, capture=True)


def check_folder(folder: Path, owner: int) -> str:
    """What the quick suite left, in a line."""
    if foreign := [path for path in folder.rglob("*") if path.lstat().st_uid != owner]:
        raise Failed(f"{foreign[0]} does not belong to user {owner}")
    results = folder / "dsparity-out" / "run.json"
    if not results.is_file():
        raise Failed(f"the quick suite left no {results}")
    statuses = [record["status"] for record in json.loads(results.read_text())["scenarios"]]
    if "pass" not in statuses or {"fail", "error"} & set(statuses):
        raise Failed(f"the quick suite did not pass: see {results}")
    return ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))


def check_cuda(run: list[str]) -> None:
    """That torch is a CUDA build, and that DeepSpeed's CUDA ops link against it, which takes no GPU."""
    script = "import torch, deepspeed.ops.adam.fused_adam_op, deepspeed.ops.dc_op; assert torch.version.cuda"
    call(*run, "python", "-c", script)


def track(run: list[str], folder: Path, owner: int) -> None:
    """Stock asv over two releases, and its site. They are copied in, since the image may reach no index."""
    fetch = [CHECKOUT / ".venv" / "bin" / "dsparity", "fetch"]
    with tempfile.TemporaryDirectory() as scratch:
        call(*fetch, scratch)
        for version in RELEASES:
            os.chown(shutil.copy(Path(scratch, f"deepspeed-{version}.tar.gz"), folder), owner, -1)
    asv = [*run, "asv"]
    call(*asv, "run", "ALL", "--bench", TRACKED)
    call(*asv, "publish")
    records = [json.loads(file.read_text()) for file in (folder / ".asv").rglob("*.record")]
    statuses = {record["provenance"]["deepspeed"]["version"]: record["status"] for record in records}
    if statuses != dict.fromkeys(RELEASES, "pass"):
        raise Failed(f"asv was to pass {TRACKED} on {' and '.join(RELEASES)}, but stored {statuses}")
    if not (folder / ".asv" / "html" / "asv.html").is_file():
        raise Failed(f"asv published no dashboard in {folder / '.asv'}")


def emulate(run: list[str], folder: Path) -> None:
    """The emulated device is built in the image, and its results reach a dashboard. `track` has copied the releases."""
    chosen = [f"-k{name}" for name in EMULATED]
    call(*run, "track", RELEASES[-1], "--device", "emulated", "--suite", "quick", *chosen, "--out", "emulated")
    records = [json.loads(file.read_text()) for file in (folder / "emulated").rglob("*.record")]
    found = {record["id"]: (record["status"], record["provenance"]["placement"]["device"]) for record in records}
    if set(found.values()) != {("pass", "emulated")} or not all(fnmatch.filter(found, glob) for glob in EMULATED):
        raise Failed(f"{', '.join(EMULATED)} were to pass on the emulated device, but gave {found}")
    shown = "".join(file.read_text() for file in (folder / "emulated" / "html").rglob("site.json"))
    if not (folder / "emulated" / "html" / "index.html").is_file() or "emulated" not in shown:
        raise Failed(f"there is no dashboard of emulated results in {folder / 'emulated'}")


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=("docker", "buildah"))
    parser.add_argument("--base", help="an image, or 'debootstrap' to make a Debian one")
    parser.add_argument("--cuda", metavar="ARCHITECTURES", help="add a CUDA toolkit to the base, and build for these")
    parser.add_argument("--build-only", action="store_true")
    asked = parser.parse_args(arguments)
    engine = choose_engine(asked.engine)
    base = choose_base(engine, asked.base or ("debootstrap" if asked.cuda else None))
    build(engine, base, asked.cuda)
    if asked.build_only:
        return
    folder, owner = Path(tempfile.mkdtemp(prefix="dsparity-image-")), os.getuid() or STRANGER
    os.chown(folder, owner, owner if os.getuid() == 0 else -1)
    with container(engine, folder, owner, "DSPARITY_REPO=releases", "DSPARITY_RELEASES=/data") as run:
        if asked.cuda:
            check_cuda(run)
        # On a CPU the CUDA image would build its ops again, and the plain test has the rest of the quick suite.
        call(*run, *(["-k", TRACKED] if asked.cuda else []))
        track(run, folder, owner)
        emulate(run, folder)
    with container(engine, folder, user=None) as run:
        call(*run, "doctor", "--json", "dsparity-out/doctor.json")
        call(*run, "asv", "check", "--python=same")
    print(f"image-test: {check_folder(folder, owner)} as user {owner}, by {engine} on {base}; results in {folder}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except Failed as failure:
        print(f"image-test: {failure}", file=sys.stderr)
        sys.exit(2)

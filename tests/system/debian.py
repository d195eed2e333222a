"""A bare Debian root, made once from the host's own mirror and kept in the user's cache folder."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
from pathlib import Path

# A small server that has Python. One user is known only to libnss-extrausers, as to a directory service.
PACKAGES = "systemd,dbus,libpam-systemd,libnss-extrausers,python3-venv"
RELEASE = platform.freedesktop_os_release().get("VERSION_CODENAME")


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout[-2000:]}{result.stderr}"
    return result.stdout


def mirror():
    listed = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", f"Codename: {RELEASE}")
    assert listed, f"apt knows no mirror of Debian {RELEASE}; run apt-get update"
    return listed.split()[0]


def download_dependencies(root, deb):
    """Fills the root's apt cache, since the container has no network. The host's apt knows the proxy."""
    options = [f"Dir={root}", f"Dir::State::status={root}/var/lib/dpkg/status", "APT::Sandbox::User=root"]
    apt = ["apt-get", *(f"--option={option}" for option in options)]
    output_of(*apt, "update")
    output_of(*apt, "install", "--yes", "--download-only", deb)


def copy_root(target, deb):
    """Makes `target` a root in which `deb` and its dependencies are not installed, and can be."""
    source = mirror()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorstash"
    cache.mkdir(parents=True, exist_ok=True)
    root = cache / f"{RELEASE}-{hashlib.sha256(f'{source} {PACKAGES}'.encode()).hexdigest()[:8]}"
    with (cache / "debian.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            unfinished = root.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            # In a namespace of its own, an interrupted run leaves nothing mounted.
            debootstrap = ["unshare", "--mount", "debootstrap", "--variant=minbase", f"--include={PACKAGES}"]
            output_of(*debootstrap, RELEASE, unfinished, source)
            for archive in unfinished.glob("var/cache/apt/archives/*.deb"):
                archive.unlink()
            unfinished.rename(root)
        download_dependencies(root, deb)
        output_of("cp", "--archive", "--reflink=auto", root, target)

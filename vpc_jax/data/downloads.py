"""Makes named data ready. Everything that would fail is found before anything is fetched."""

import functools
import os
import queue
import shutil
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from typing import NamedTuple

import filelock
import jax

from vpc_jax.data import catalogue
from vpc_jax.errors import UserError, require

_PROBE_SECONDS = 5


class _Job(NamedTuple):
    name: str
    addresses: dict[str, int]  # With their sizes in bytes.
    by_hand: str = ""
    work: Callable[[], None] = lambda: None


def _fetch(entry: catalogue.Entry, folder: str) -> None:
    """The folder appears only when it is complete."""
    import pooch

    name, parent = entry.url.rpartition("/")[2], os.path.dirname(folder)
    os.makedirs(parent, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=parent) as scratch:
        if os.path.exists(folder):
            return
        try:
            file = pooch.retrieve(entry.url, entry.checksum, name, parent, progressbar=True)
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot download {entry.url} ({error}). Try again, or put the file in {parent}."
            ) from error
        staged = os.path.join(scratch, "set")
        os.mkdir(staged)
        if name == entry.path:
            shutil.move(file, staged)
        else:
            safely = {} if name.endswith(".zip") else {"filter": "data"}
            shutil.unpack_archive(file, staged, **safely)  # type: ignore[arg-type]
            os.remove(file)
        os.rename(staged, folder)


def _prepare_tfds(name: str, directory: str) -> None:
    from vpc_jax.data import tfds_sets

    root = str(tfds_sets.builder(name, directory).data_dir_root)
    remote = "://" in root
    require(
        not remote or jax.process_count() == 1,
        f"tfds:{name} is not prepared in {root}. Run the `prepare` command once, on one machine.",
    )
    with filelock.FileLock(os.path.join(tempfile.gettempdir() if remote else root, ".vpc.lock")):
        if not tfds_sets.is_ready(made := tfds_sets.builder(name, directory)):
            tfds_sets.prepare(made)


def _tfds_job(text: str, directory: str, convert: bool) -> _Job | None:
    from vpc_jax.data import tfds_sets

    name = tfds_sets.parse(text)[0]
    if tfds_sets.is_ready(made := tfds_sets.builder(name, directory)):
        return None
    require(
        convert or not made.is_prepared(),
        f"{made.data_dir} holds TFRecord files, which have no random access. To add an ArrayRecord "
        "copy of the same size beside them, repeat this command with `prepare` as its first word.",
    )
    work = functools.partial(_prepare_tfds, name, directory)
    return _Job(f"tfds:{name}", tfds_sets.downloads(made), tfds_sets.missing_by_hand(made), work)


def _job(source: str, directory: str, convert: bool) -> _Job | None:
    scheme, _, rest = source.partition(":")
    if scheme != "catalogue":
        return _tfds_job(rest, directory, convert) if scheme == "tfds" else None
    entry, folder = catalogue.entry(rest), catalogue.folder(rest, directory)
    if isinstance(entry, str):
        return _job(entry, directory, convert)
    if os.path.exists(folder):
        return None
    if not entry.checksum:
        return _Job(source, {}, f"{rest} from {entry.url}, unpacked into {folder}")
    at_hand = os.path.exists(os.path.join(os.path.dirname(folder), entry.url.rpartition("/")[2]))
    addresses = {} if at_hand else {entry.url: entry.megabytes * 10**6}
    return _Job(source, addresses, work=functools.partial(_fetch, entry, folder))


def _any_answers(addresses: Iterable[str]) -> bool:
    """Asks in threads, because a name lookup ignores timeouts."""
    answers: queue.Queue[bool] = queue.Queue()

    def ask(address: str) -> None:
        try:
            request = urllib.request.Request(address, method="HEAD")
            urllib.request.urlopen(request, timeout=_PROBE_SECONDS).close()
            answers.put(True)
        except OSError as error:  # A server may refuse HEAD, but then it is there.
            answers.put(isinstance(error, urllib.error.HTTPError) and error.code in (405, 501))

    threads = [threading.Thread(target=ask, args=[a], daemon=True) for a in addresses]
    for thread in threads:
        thread.start()
    try:
        return any(answers.get(timeout=_PROBE_SECONDS) for _ in threads)
    except queue.Empty:
        return False


def ensure(sources: Iterable[str], directory: str, convert: bool = False) -> None:
    """Downloads and prepares what the sources need. `convert` allows a copy of TFRecord sets."""
    found = (_job(source, directory, convert) for source in dict.fromkeys(sources))
    jobs = list({job.name: job for job in found if job}.values())
    by_hand = [f"\n  {job.by_hand}" for job in jobs if job.by_hand]
    require(not by_hand, "Some data must be fetched by hand. Put" + "".join(by_hand))
    if addresses := {url: size for job in jobs for url, size in job.addresses.items()}:
        names = ", ".join(job.name for job in jobs if job.addresses)
        amount = f"about {sum(addresses.values()) / 1e9:.1f} GB ({names})"
        require(
            _any_answers(addresses),
            f"This needs to download {amount}, but no server answers. Connect to the internet, "
            "or try --config=demo, which needs no download.",
        )
        print(f"Downloading {amount}, once.", file=sys.stderr)
    for job in jobs:
        if job.name.startswith("tfds:"):
            from vpc_jax.data import tfds_sets

            tfds_sets.require_tensorflow(job.name.removeprefix("tfds:"))
    for job in jobs:
        job.work()

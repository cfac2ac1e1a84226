"""Reads the wheels that were chosen unread, before the environment changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gpupip.binaries.file_roles import is_library
from gpupip.compat_matrix.build import Build
from gpupip.compat_matrix.judge import is_gpu_build, judged_by_version
from gpupip.compat_matrix.packages import is_runtime
from gpupip.environment.builds import keep_reading
from gpupip.environment.destination import Destination
from gpupip.environment.distributions import list_distributions
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.downloads import Downloader
from gpupip.index_scrapers.integrity import Fetched, Wanted
from gpupip.index_scrapers.space import require_space
from gpupip.installer.changes import Changes
from gpupip.installer.staging import Staged


def read_downloads(
    changes: Changes, catalog: Catalog, downloader: Downloader | None = None
) -> bool:
    """Download the wheels, and have *catalog* know the unread ones by their bytes.

    Returns whether that has shown anything that the plan did not count on.
    """
    unread = {
        each.wanted: (link, each.pick.build)
        for each in changes.installs
        if each.wanted and (link := each.pick.link) and link.is_wheel
        if _is_unread(each.pick.build) and not catalog.is_adopted(link)
    }
    if not unread:
        return False
    downloader = downloader or Downloader(catalog)
    require_space([downloader.demand(changes.wanted)])

    def read(wanted: Wanted, fetched: Fetched) -> None:
        if wanted in unread:
            catalog.adopt(unread[wanted][0], fetched.path)

    downloader.fetch(changes.wanted, read)
    return any(
        build.contents.uses_gpu or catalog.known(link).contents.uses_gpu
        for link, build in unread.values()
    )


def share_readings(wheels: Sequence[Staged], destination: Destination, catalog: Catalog) -> None:
    """Let the reading of each wheel stand for the copy that has just been installed."""
    installed = list_distributions(destination.folders)
    owners = Counter(path for wheel in wheels for path in wheel.members)
    for wheel in wheels:
        link, name = wheel.change.pick.link, wheel.change.name
        alone = all(owners[path] == 1 for path in filter(is_library, wheel.members))
        if link and link.is_wheel and name in installed and alone:
            pick = wheel.change.pick
            read = pick.build if pick.gpu and not catalog.is_adopted(link) else catalog.known(link)
            keep_reading(installed[name], read, wheel.sha256, catalog.cache)


def _is_unread(build: Build) -> bool:
    """A wheel that is tagged "any" may hold libraries too, which its list of files soon shows."""
    if is_runtime(build.name) or judged_by_version(build.name):
        return False
    if build.evidence == "declared":
        return build.contents.backend in ("cuda", "rocm")
    return build.unopened or not (build.evidence == "measured" and is_gpu_build(build))

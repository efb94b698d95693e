"""Lets revisions with different versions of Benthic share a deployment's data.

Each build carries its own Benthic, which migrates the tables as it starts and refuses a newer format. So a
build that is ahead starts only once the data has been copied, and one that is behind gets the live Benthic.
"""

import os
import re
import shutil
import threading
import zipfile
from pathlib import Path

import sqlalchemy as sa

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.host.running import databases
from benthic.host.running.builds import HostedBuild
from benthic.managed.node.modules import PACKAGE

_MIGRATION = re.compile(r"benthic/(?!host/).*/migrations/(.*/)?format_\w+\.py")
_RUNTIME = "__runtime__"
_COPY = "data-before-"


def data_format(build: HostedBuild) -> int:
    """Count the migrations that the build's Benthic has for a deployment's tables."""
    try:
        with zipfile.ZipFile(_wheel(build)) as wheel:
            return sum(1 for name in wheel.namelist() if _MIGRATION.fullmatch(name))
    except (OSError, zipfile.BadZipFile) as error:
        raise BenthicError("The build's copy of Benthic is damaged. Deploy again.") from error


def with_benthic_of(donor: HostedBuild, build: HostedBuild, copy: HostedBuild) -> None:
    """Copy a build, and give it the donor's Benthic. Its uv.lock keeps other packages as they were."""
    shutil.copytree(build.app, copy.app, symlinks=True)
    old, new = _wheel(copy), _wheel(donor)
    old.unlink()
    shutil.copy(new, old.parent)
    if not (donor.facts().graphs or copy.facts().graphs):  # a LangGraph app has no entry of ours
        shutil.copy(donor.own("_mda_entry.py"), copy.own("_mda_entry.py"))
    manifest, versions = copy.own("pyproject.toml"), [wheel.name.split("-")[1] for wheel in (old, new)]
    manifest.write_text(manifest.read_text().replace(versions[0], versions[1]))
    tarball, package = f"{_RUNTIME}/{PACKAGE}.tgz", f"node_modules/{PACKAGE}"
    if (donor.app / tarball).exists() and (copy.app / tarball).exists():  # the half of it that Node runs
        shutil.copy(donor.own(tarball), copy.own(tarball))
        shutil.rmtree(copy.own(package))
        shutil.copytree(donor.own(package), copy.app / package, symlinks=True)


def _wheel(build: HostedBuild) -> Path:
    for found in build.own(_RUNTIME).glob("benthic-*-*.whl"):
        return build.own(f"{_RUNTIME}/{found.name}")
    raise BenthicError("The build holds no copy of Benthic. Deploy again.")


class DataCopy:
    """A deployment's data as it was before a migration. No process of the deployment may run meanwhile.

    The folder's name says which revision it was made for, so a host that crashed can tell what to do with it.
    """

    def __init__(self, data: Path, engine: sa.Engine, deployment_id: str) -> None:
        self._data, self._engine, self._id = data, engine, deployment_id
        self._draft = data.with_name("data.part")
        self._turn = threading.Lock()  # a thread goes on when its task is cancelled

    def make(self, revision: int) -> None:
        with self._turn:
            try:
                databases.copy(self._engine, self._id)
                shutil.copytree(self._data, self._draft, symlinks=True, copy_function=_copy_durably)
            except (OSError, sa.exc.DBAPIError) as error:
                cause = one_line(str(getattr(error, "orig", error)))
                raise BenthicError(f"Can't copy the data before migrating it: {cause}") from error
            self._draft.rename(self._data.with_name(f"{_COPY}{revision}"))

    def settle(self, live_revision: int) -> None:
        """Put the copy back, unless the revision that it was made for went live. Harmless to repeat."""
        with self._turn:
            shutil.rmtree(self._draft, ignore_errors=True)
            for copy in self._data.parent.glob(f"{_COPY}*"):
                if int(copy.name.removeprefix(_COPY)) <= live_revision:
                    copy.rename(self._draft)
                else:
                    databases.restore_copy(self._engine, self._id)
                    if self._data.exists():
                        self._data.rename(self._draft)
                    copy.rename(self._data)
                shutil.rmtree(self._draft, ignore_errors=True)
            databases.drop_copy(self._engine, self._id)


def _copy_durably(source: str, target: str) -> None:
    if os.path.isfile(source):  # not a socket or a pipe
        shutil.copy2(source, target)
        with open(target, "rb") as file:
            os.fsync(file.fileno())

"""What the runtime takes from its process. Nothing comes from the home folder of whoever runs the server."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.settings.config import Table
from benthic.settings.load import Configuration
from benthic.settings.variables import filled

PIN_FILE = "_mda_context.json"
_PIN_FORMAT = 1


@dataclass(frozen=True)
class Pin:
    """Where a deployed build's context is. `mda deploy` adds it to the archive, and to nothing else."""

    url: str
    repo: str
    commit: str

    def encode(self) -> bytes:
        return json.dumps({"format": _PIN_FORMAT, **asdict(self)}).encode()

    @classmethod
    def read(cls, root: Path) -> "Pin | None":
        if not (root / PIN_FILE).is_file():
            return None
        try:
            values = json.loads((root / PIN_FILE).read_bytes())
            if values["format"] == _PIN_FORMAT:
                return cls(str(values["url"]), str(values["repo"]), str(values["commit"]))
        except (ValueError, KeyError, TypeError):
            pass
        raise BenthicError(f"{PIN_FILE} is damaged, or was written by a newer Benthic. Deploy again.")


@dataclass(frozen=True)
class Environment:
    root: Path  # the project, or a build of it
    data: Path
    is_dev: bool
    settings: Configuration = field(repr=False)
    pin: Pin | None = None

    @classmethod
    def read(cls, root: Path) -> "Environment":
        variables = filled(os.environ)
        named = variables.get("BENTHIC_SERVER_DATA") or variables.get("MDA_DATA_DIR")
        data = Path(named).resolve() if named else source_folder(root) / ".mda" / "data"
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        no_file = Table(root / "agent.py")  # all that a project configures is in there
        settings = Configuration(
            folder=root, config=no_file, launch_env=variables, variables=variables, env_files=(root / ".env",)
        )
        return cls(root, data, variables.get("MDA_LOCAL_DEV") == "1", settings, Pin.read(root))

    @property
    def repo(self) -> str:
        """The deployment's repo in the hub."""
        return self.variable("MDA_CONTEXT_REPO") or (self.pin.repo if self.pin else "deployment")

    @property
    def context_commit(self) -> str | None:
        """The commit to serve. With none, the runtime commits the project's files itself."""
        return self.variable("MDA_CONTEXT_COMMIT") or (self.pin.commit if self.pin else None)

    @property
    def database_url(self) -> str:
        return self.variable("MDA_DATABASE_URL") or f"sqlite:///{self.data / 'managed.db'}"

    def variable(self, *names: str) -> str | None:
        return self.settings.variable(*names)


def source_folder(root: Path) -> Path:
    """The project that `root` is, or was built in."""
    return next((parent.parent for parent in root.parents[:2] if parent.name == ".mda"), root)

"""Finds or makes the sandbox for a key, and deletes those that have been idle for too long."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sql

from benthic.base.errors import BenthicError
from benthic.db.queries import count
from benthic.hub.store import sandboxes
from benthic.managed.context import Context
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import digest
from benthic.managed.sandboxes.temporary import TemporarySandbox
from benthic.remote.channel import SandboxFailed, vendor_errors
from benthic.remote.connection import load_setup_script
from benthic.remote.lifecycle import connect, create
from benthic.remote.options import DEFAULT_LIFETIME_MINUTES, VendorNeeds
from benthic.remote.sandbox import SandboxGone, VendorSandbox
from benthic.remote.vendors import langsmith, vendor_class
from benthic.settings.load import Configuration
from benthic.tools.shell_tools import shell_tools
from managed_deepagents import ConnectionNotFoundError, SandboxDefinition
from managed_deepagents.connections import with_tokens

TEMPORARY = "temporary"
DEFAULT_IDLE_SECONDS = 1800
# LangSmith stops an idle sandbox itself, and keeps its disk for this long afterwards.
_STOPPED_KEPT_SECONDS = 3600
_KEYS = {"langsmith": "LANGSMITH_SANDBOX_API_KEY", "daytona": "DAYTONA_API_KEY", "runloop": "RUNLOOP_API_KEY"}
_OWN_OPTIONS = ("scope", "api_key", "default_timeout", "template_name", "snapshot_id")
SKILLS_COPY = "~/.skills"
_SET_UP = "~/.mda-set-up"
_CHECK_SECONDS = 30
MAX_SANDBOXES = 1000
_LIFETIME_SECONDS = DEFAULT_LIFETIME_MINUTES * 60  # when a vendor ends one that no server came back for
_LONGEST_TICK_SECONDS = 30

log = logging.getLogger(__name__)


def adapter(vendor: str, options: Mapping[str, Any], environment: Environment) -> VendorSandbox:
    if vendor == TEMPORARY:
        return TemporarySandbox(environment)
    settings = environment.settings
    if "api_key" in options and vendor in _KEYS:
        settings = replace(settings, variables={**settings.variables, _KEYS[vendor]: options["api_key"]})
    try:
        return _LangSmith(settings, options) if vendor == "langsmith" else vendor_class(vendor)(settings)
    except ImportError as error:
        raise BenthicError(
            f"The {vendor} sandbox needs the package {error.name}. Add it to pyproject.toml."
        ) from None
    except VendorNeeds as needs:
        raise BenthicError(f"The {vendor} sandbox needs {needs.what}.") from None


def kept_seconds(vendor: str, options: Mapping[str, Any]) -> float:
    """How long after its last use a sandbox is deleted."""
    idle: int = options.get("idle_ttl_seconds", DEFAULT_IDLE_SECONDS)
    stopped: int = options.get("delete_after_stop_seconds", _STOPPED_KEPT_SECONDS)
    return idle + (stopped or math.inf) if vendor == "langsmith" else idle


class _LangSmith(langsmith.LangSmithSandbox):
    def __init__(self, settings: Configuration, options: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._options: dict[str, Any] = {"delete_after_stop_seconds": _STOPPED_KEPT_SECONDS}
        self._options |= {key: value for key, value in options.items() if key not in _OWN_OPTIONS}
        minutes = math.ceil(options.get("idle_ttl_seconds", DEFAULT_IDLE_SECONDS) / 60)  # it takes whole ones
        self._options["idle_ttl_seconds"] = minutes * 60

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        try:
            options = with_tokens(self._options)
        except ConnectionNotFoundError as error:
            raise BenthicError(str(error)) from None
        self._box = self._client.create_sandbox(
            snapshot=image or self._snapshot, wait_for_ready=False, **options
        )
        self.id = self._box.name


class Box:
    def __init__(self, vendor: str, sandbox: VendorSandbox) -> None:
        self.vendor, self.sandbox = vendor, sandbox
        self.connection = connect(sandbox, vendor, sandbox.folder)
        self._checked = time.monotonic()

    def equip(self, context: Mapping[str, str]) -> None:
        """Make the tools and copy the skills. Call it after any setup, which may move the folder."""
        self.files = self.connection.files
        self.tools = {tool.name: tool for tool in shell_tools(self.connection.shell(), self.files.cwd)}
        scripts = {
            path.removeprefix("/skills/"): (0o644, text.encode())
            for path, text in context.items()
            if path.startswith("/skills/") and not path.lower().endswith("/skill.md")
        }
        if scripts:
            self.connection.store(self.files.resolve(SKILLS_COPY), scripts)

    def responds(self) -> bool:
        if time.monotonic() - self._checked > _CHECK_SECONDS:
            try:
                self.connection.channel.call("ping")
            except SandboxFailed:
                return False
            self._checked = time.monotonic()
        return True


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    users: int = 0
    used: float = field(default_factory=time.time)
    id: str | None = None  # known before `box`, while the setup runs
    box: Box | None = None


class Sandboxes:
    def __init__(self, declared: SandboxDefinition, environment: Environment, database: sql.Engine) -> None:
        self.declared, self._vendor, self._options = declared, declared.vendor, declared.options
        self._image = self._options.get("template_name") or self._options.get("snapshot_id")
        self.base = (self._vendor, self._image)
        # An agent factory can select other pools. They share the records, and those of another base no keys.
        self.peers, self.salt = [self], ""
        self._environment, self._database = environment, database
        # On LangSmith, our records end with the container, so a sandbox is named for its key to be found.
        is_on_langsmith = environment.pin and not environment.variable("MDA_HUB_URL", "MDA_DATABASE_URL")
        self._finds_by_name = bool(is_on_langsmith) and self._vendor == "langsmith"
        script = environment.root / "sandbox" / "setup.sh"
        # It is given none of the server's variables: whatever is in a sandbox, its caller can get at.
        self._setup = load_setup_script(script, {}) if script.exists() else None
        self._idle = self._options.get("idle_ttl_seconds", DEFAULT_IDLE_SECONDS)
        self._tick = min(self._idle / 4, _LONGEST_TICK_SECONDS)
        self._slots: dict[str, _Slot] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="sandboxes", daemon=True).start()

    @contextmanager
    def use(self, key: str, context: Context) -> Iterator[Box]:
        """Entering may take minutes. Leaving never blocks."""
        key = digest(key, self.salt) if self.salt else key
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            slot.users += 1
        try:
            with slot.lock:
                is_ours = slot.box is not None and self._touch(slot.box.sandbox.id, time.time())
                if slot.box is None or not (is_ours and slot.box.responds()):
                    _disconnect(slot)
                    box = self._find(key) or self._make(key, slot)
                    box.equip(context.files)
                    slot.box, slot.id = box, box.sandbox.id
                box = slot.box
            yield box
        finally:
            with self._lock:
                slot.users, slot.used = slot.users - 1, time.time()

    def close(self) -> None:
        """The sandboxes stay, for the next server to find."""
        self._closed.set()
        for slot in list(self._slots.values()):
            _disconnect(slot)

    def _find(self, key: str) -> Box | None:
        with self._database.connect() as connection:
            row = connection.execute(sandboxes.select().where(sandboxes.c.key == key)).first()
        if row is None:
            return None
        is_wanted = row.vendor == self._vendor or (row.vendor == TEMPORARY and self._environment.is_dev)
        has_expired = row.vendor != "langsmith" and time.time() > row.created + _LIFETIME_SECONDS
        if is_wanted and not has_expired:
            if (sandbox := self._attach(row.vendor, row.id)) is None:
                self._delete(row.id, None)
                return None
            if self._touch(row.id, time.time()):
                return Box(row.vendor, sandbox)
        self._write(sandboxes.update().where(sandboxes.c.id == row.id).values(key=None))
        return None

    def _make(self, key: str, slot: _Slot) -> Box:
        with self._database.connect() as connection:
            if count(connection, sandboxes) >= MAX_SANDBOXES:
                raise BenthicError(f"This agent has {MAX_SANDBOXES:,} sandboxes, its limit. Try again later.")
        name = f"mda-{key}" if self._finds_by_name else None
        try:
            vendor, sandbox = self._vendor, self._adopt(name, slot) or self._create(self._vendor, slot, name)
        except BenthicError as error:
            if not self._environment.is_dev:
                raise
            vendor, sandbox = TEMPORARY, self._create(TEMPORARY, slot)
            log.warning("%s Using a local temp-directory sandbox instead: %s", error, sandbox.id)
        box = None
        try:
            box = Box(vendor, sandbox)
            with vendor_errors("set up the sandbox"):
                if self._setup and not (name and sandbox.execute(f"test -e {_SET_UP}").exit_code == 0):
                    box.connection.run_setup(self._setup)
                    if name:
                        sandbox.execute(f"touch {_SET_UP}")
            self._write(sandboxes.update().where(sandboxes.c.id == sandbox.id).values(key=key))
        except (BenthicError, sql.exc.IntegrityError) as error:
            if box:
                box.connection.close()
            self._delete(sandbox.id, sandbox)
            if isinstance(error, BenthicError):
                raise BenthicError(str(error).replace(f"{self._environment.root}/", "")) from error
            return self._find(key) or self._make(key, slot)  # another server made one first
        return box

    def _adopt(self, name: str | None, slot: _Slot) -> VendorSandbox | None:
        """One that an earlier revision or another replica made."""
        if not (name and (sandbox := self._attach(self._vendor, name))):
            return None
        self._delete(name, None)
        self._record(self._vendor, sandbox, slot)
        return sandbox

    def _record(self, vendor: str, sandbox: VendorSandbox, slot: _Slot) -> None:
        now, slot.id = time.time(), sandbox.id
        self._write(sandboxes.insert().values(id=sandbox.id, vendor=vendor, created=now, used=now))

    def _create(self, vendor: str, slot: _Slot, name: str | None = None) -> VendorSandbox:
        with vendor_errors(f"create a {vendor} sandbox"):
            sandbox = adapter(vendor, self._options | ({"name": name} if name else {}), self._environment)
        create(sandbox, vendor, self._image, _LIFETIME_SECONDS, lambda: self._record(vendor, sandbox, slot))
        return sandbox

    def _attach(self, vendor: str, sandbox_id: str) -> VendorSandbox | None:
        with vendor_errors(f"reach the thread's {vendor} sandbox"):
            sandbox = adapter(vendor, self._options, self._environment)
            try:
                sandbox.attach(sandbox_id)
            except SandboxGone:
                return None
        return sandbox

    def _watch(self) -> None:
        while not self._closed.wait(self._tick):
            try:
                self._release_idle()
                self._delete_idle()
            except Exception:
                log.exception("Could not look for idle sandboxes.")

    def _release_idle(self) -> None:
        with self._lock:
            now, slots = time.time(), dict(self._slots)
            idle = [
                self._slots.pop(key)
                for key, slot in slots.items()
                if not slot.users and now - slot.used > self._idle
            ]
        for slot in slots.values():
            if slot.id and (slot.users or now - slot.used < 2 * self._tick):
                self._touch(slot.id, now if slot.users else slot.used)
        for slot in idle:
            _disconnect(slot)

    def _delete_idle(self) -> None:
        with self._database.connect() as connection:
            rows = connection.execute(
                sandboxes.select().where(sandboxes.c.used < time.time() - self._idle)
            ).all()
        for row in rows:
            if time.time() - row.used < max(kept_seconds(row.vendor, each._options) for each in self.peers):
                continue
            # Taken from its thread first, unless that has just used it again.
            if self._write(
                sandboxes.update()
                .where(sandboxes.c.id == row.id, sandboxes.c.used == row.used)
                .values(key=None)
            ):
                try:
                    # Another replica may be using a named one, which LangSmith deletes when none is.
                    self._delete(row.id, None if self._finds_by_name else self._attach(row.vendor, row.id))
                except BenthicError as error:
                    log.warning("The idle sandbox %s was not deleted. %s", row.id, error)
                    if time.time() > row.used + _LIFETIME_SECONDS:
                        self._delete(row.id, None)

    def _delete(self, sandbox_id: str, sandbox: VendorSandbox | None) -> None:
        if sandbox:
            with vendor_errors("stop the sandbox"):
                sandbox.stop()
        self._write(sandboxes.delete().where(sandboxes.c.id == sandbox_id))

    def _touch(self, sandbox_id: str, used: float) -> bool:
        """Whether it still belongs to its thread."""
        query = (
            sandboxes.update()
            .where(sandboxes.c.id == sandbox_id)
            .values(used=used)
            .returning(sandboxes.c.key)
        )
        with self._database.begin() as connection:
            return connection.execute(query).scalar() is not None

    def _write(self, statement: sql.Executable) -> int:
        with self._database.begin() as connection:
            return connection.execute(statement).rowcount


def _disconnect(slot: _Slot) -> None:
    box, slot.box = slot.box, None
    if box and isinstance(box.sandbox, TemporarySandbox):
        box.connection.close()
        box.sandbox.pause()
    elif box:  # closing would end what its setup started
        box.connection.channel.abandon()

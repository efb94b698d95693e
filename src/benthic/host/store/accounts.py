"""Workspaces, their keys and secrets, and the dashboard's sessions.

Keys and sessions are kept only as hashes. Secrets are encrypted with a key that is never in the database.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Mapping
from datetime import timedelta

import sqlalchemy as sa
from cryptography.fernet import Fernet, InvalidToken

from benthic.base.errors import BenthicError
from benthic.base.storage import write_private
from benthic.db.queries import Row, first, now, rows
from benthic.host.folder import DataFolder
from benthic.host.store.tables import keys, seal, sessions, workspaces

SESSION_LENGTH = timedelta(hours=12)
_USABLE = sa.select(keys.c.id, keys.c.workspace).where(keys.c.revoked_at.is_(None))
_BY_HASH = _USABLE.where(keys.c.hash == sa.bindparam("hash"))
KEY_VARIABLE = "MDA_HOST_SECRET_KEY"


def _hash(token: str) -> str:
    """These are 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def create_key(db: sa.Connection, workspace: str, name: str) -> tuple[str, str]:
    """Returns its id, which is also a part of it, and the key. Its first key makes a workspace."""
    if not db.scalar(sa.select(workspaces.c.id).where(workspaces.c.id == workspace)):
        db.execute(workspaces.insert().values(id=workspace, created_at=now()))
    key_id = secrets.token_hex(4)
    key = f"mda_{key_id}_{secrets.token_hex(32)}"
    db.execute(
        keys.insert().values(id=key_id, workspace=workspace, hash=_hash(key), name=name, created_at=now())
    )
    return key_id, key


def workspaces_with_keys(db: sa.Connection) -> list[str]:
    return sorted({key["workspace"] for key in rows(db, _USABLE)})


def list_keys(db: sa.Connection, workspace: str | None) -> list[Row]:
    query = keys.select().order_by(keys.c.created_at)
    return rows(db, query.where(keys.c.workspace == workspace) if workspace else query)


def revoke_key(db: sa.Connection, id_or_key: str) -> Row:
    key = first(db, keys.select().where((keys.c.id == id_or_key) | (keys.c.hash == _hash(id_or_key))))
    if not key:
        raise BenthicError("There is no such key. `mda host keys list` shows their ids.")
    db.execute(keys.update().where(keys.c.id == key["id"]).values(revoked_at=key["revoked_at"] or now()))
    return key


def workspace_of_key(db: sa.Connection, key: str) -> str | None:
    found = first(db, _BY_HASH, {"hash": _hash(key)})
    return found["workspace"] if found else None


def name_of_key(db: sa.Connection, key: str) -> str:
    """Its note, if it has one, and its id."""
    note, key_id = db.execute(sa.select(keys.c.name, keys.c.id).where(keys.c.hash == _hash(key))).one()
    return f"{note}/{key_id}" if note else str(key_id)


def sign_in(db: sa.Connection, key: str) -> str | None:
    """A session, which lasts no longer than the key."""
    if not (found := first(db, _BY_HASH, {"hash": _hash(key)})):
        return None
    db.execute(sessions.delete().where(sessions.c.expires_at < now()))
    token = secrets.token_hex(32)
    db.execute(
        sessions.insert().values(hash=_hash(token), key_id=found["id"], expires_at=now() + SESSION_LENGTH)
    )
    return token


def sign_out(db: sa.Connection, token: str) -> None:
    db.execute(sessions.delete().where(sessions.c.hash == _hash(token)))


def workspace_of_session(db: sa.Connection, token: str) -> str | None:
    query = _USABLE.join(sessions).where(sessions.c.hash == _hash(token), sessions.c.expires_at > now())
    found = first(db, query)
    return found["workspace"] if found else None


def get_workspace(db: sa.Connection, workspace: str) -> Row:
    [found] = rows(db, workspaces.select().where(workspaces.c.id == workspace))
    return found


def revise_secrets(db: sa.Connection, workspace: str, change: Callable[[str | None], str]) -> None:
    it = workspaces.c.id == workspace
    sealed = db.scalar(sa.select(workspaces.c.secrets).where(it).with_for_update())
    db.execute(workspaces.update().where(it).values(secrets=change(sealed)))


class SecretCipher:
    def __init__(self, db: sa.Connection, folder: DataFolder) -> None:
        file, given = folder.path / "secret.key", os.environ.get(KEY_VARIABLE)
        proof = db.scalar(sa.select(seal.c.proof))
        if not (given or file.exists()):
            if proof:
                raise BenthicError(
                    f"The key to this host's secrets is missing. Restore {file}, or set {KEY_VARIABLE}."
                )
            write_private(file, Fernet.generate_key().decode() + "\n")
        source = KEY_VARIABLE if given else file
        try:
            self._fernet = Fernet((given or file.read_text()).strip())
        except ValueError:
            raise BenthicError(f"{source} must hold 32 random bytes in base64.") from None
        if not proof:
            db.execute(seal.insert().values(proof=self.seal({})))
            return
        try:
            self.open(proof)
        except InvalidToken:
            raise BenthicError(
                f"{source} is not the key that this host's secrets were encrypted with. Restore that one."
            ) from None

    def seal(self, values: Mapping[str, str]) -> str:
        return self._fernet.encrypt(json.dumps(values).encode()).decode()

    def open(self, sealed: str | None) -> dict[str, str]:
        return dict(json.loads(self._fernet.decrypt(sealed))) if sealed else {}

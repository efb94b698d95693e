"""Encrypts secrets. Its key is never in the database, so a dump or a backup of that gives none away."""

import json
import os
from collections.abc import Mapping

import sqlalchemy as sa
from cryptography.fernet import Fernet, InvalidToken

from benthic.base.errors import BenthicError
from benthic.base.storage import (
    write_private,
)
from benthic.host.folder import DataFolder
from benthic.host.store.tables import seal

KEY_VARIABLE = "MDA_HOST_SECRET_KEY"


class Vault:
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

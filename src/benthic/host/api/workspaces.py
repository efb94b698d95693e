"""The caller's workspace, and the secrets that all its deployments get."""

from benthic.db.queries import Row
from benthic.host import protocol
from benthic.host.api import routing
from benthic.host.api.routing import ControlCall, ControlRoutes
from benthic.host.store import accounts
from benthic.web.errors import Invalid

routes = ControlRoutes()
_SECRETS = "/workspaces/current/secrets"


@routes.on("GET", "/settings")
def get_workspace(call: ControlCall) -> Row:
    row = call.services.store.transact(accounts.get_workspace, call.workspace)
    return dict.fromkeys(("id", "display_name", "tenant_handle"), row["id"]) | {
        "created_at": row["created_at"]
    }


@routes.on("GET", _SECRETS)
def list_secrets(call: ControlCall) -> list[Row]:
    row = call.services.store.transact(accounts.get_workspace, call.workspace)
    return [{"key": name} for name in sorted(call.services.vault.open(row["secrets"]))]


@routes.on("POST", _SECRETS)
def set_secrets(call: ControlCall, body: routing.WorkspaceSecrets) -> list[Row]:
    changes, vault = {each.key: each.value for each in body.root}, call.services.vault
    if name := next(filter(protocol.HOST_VARIABLES.fullmatch, changes), None):
        raise Invalid(f"{name} is set by the host, so it can't be a secret.")

    def change(sealed: str | None) -> str:
        merged = {**vault.open(sealed), **changes}
        return vault.seal(routing.within_limits({name: value for name, value in merged.items() if value}))

    call.services.store.transact(accounts.revise_secrets, call.workspace, change)
    return [{"key": name} for name, value in changes.items() if value]

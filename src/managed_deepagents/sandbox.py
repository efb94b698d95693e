"""`define_sandbox`."""

import os
from dataclasses import dataclass
from typing import Any, ClassVar

from managed_deepagents import _checks as check

_VENDORS = ("langsmith", "modal", "daytona", "runloop", "agentcore", "docker")
_LANGSMITH_OPTIONS = (
    *("delete_after_stop_seconds", "persistent", "preserve_memory_on_stop", "restore_memory", "architecture"),
    *("vcpus", "mem_bytes", "fs_capacity_bytes", "labels", "tag_value_ids", "mount_config", "proxy_config"),
    *("run_config", "access_delegation"),
)
_LONGEST_COMMAND_SECONDS = 3600


@dataclass(frozen=True)
class SandboxDefinition:
    kind: ClassVar[str] = "sandbox"
    provider: Any
    options: dict[str, Any]

    @property
    def vendor(self) -> str:
        return _vendor(self.provider)


def define_sandbox(
    provider: Any = None,
    *,
    scope: str = "thread",
    idle_ttl_seconds: int | None = None,
    api_key: str | None = None,
    default_timeout: int | None = None,
    template_name: str | None = None,
    snapshot_id: str | None = None,
    **options: Any,
) -> SandboxDefinition:
    """Give the agent a disk and a shell. Export the result as `sandbox` from sandbox/__init__.py.

    `provider` is a vendor's name, or its class, such as `deepagents.backends.LangSmithSandbox`.
    Without one, it is Docker for a `docker_image`, or else MDA_SANDBOX_PROVIDER, or else LangSmith.
    """
    if options.pop("registry", None):
        raise TypeError(
            "registry is kept by LangSmith. Remove it, and run `docker login` on the agent's machine."
        )
    image, snapshot = options.pop("docker_image", None), options.pop("snapshot_name", None)
    if (image or snapshot) and len(check.given(a=image, b=snapshot, c=template_name, d=snapshot_id)) > 1:
        raise TypeError("docker_image, snapshot_name and snapshot_id each choose the image. Give one.")
    template_name = template_name or image or snapshot
    provider = provider or ("docker" if image else os.environ.get("MDA_SANDBOX_PROVIDER") or "langsmith")
    values = check.given(
        idle_ttl_seconds=idle_ttl_seconds,
        api_key=api_key,
        default_timeout=default_timeout,
        template_name=template_name,
        snapshot_id=snapshot_id,
    )
    try:
        _check(_vendor(provider), scope, values, options)
    except ValueError as error:
        raise TypeError(*error.args) from None
    return SandboxDefinition(provider, {"scope": scope, **values, **options})


def _check(vendor: str, scope: str, values: dict[str, Any], options: dict[str, Any]) -> None:
    check.choice("scope", scope, ("thread", "agent"))
    for key in values.keys() & {"idle_ttl_seconds", "default_timeout"}:
        check.positive(key, values[key])
    if values.get("default_timeout", 0) > _LONGEST_COMMAND_SECONDS:
        raise ValueError(f"default_timeout can be {_LONGEST_COMMAND_SECONDS} seconds at most.")
    if "template_name" in values and "snapshot_id" in values:
        raise ValueError("template_name and snapshot_id both choose the image. Give one of them.")
    if "api_key" in values and vendor not in ("langsmith", "daytona", "runloop"):
        raise ValueError(f"api_key doesn't apply to {vendor}, which reads its login from the environment.")
    for key in options.keys() & {"name", "image", "snapshot", "image_name"}:
        raise ValueError(
            f"{key} can't be set. Sandboxes are named for you, and template_name picks the image."
        )
    common = ("scope", "idle_ttl_seconds", "api_key", "default_timeout", "template_name", "snapshot_id")
    check.table("define_sandbox", options, (*common, *(_LANGSMITH_OPTIONS if vendor == "langsmith" else ())))


def _vendor(provider: Any) -> str:
    name = getattr(provider, "provider_id", None) or getattr(provider, "__name__", provider)
    return check.choice("provider", str(name).lower().removesuffix("sandbox"), _VENDORS)

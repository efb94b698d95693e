"""The variables that a confined command gets."""

import re

from benthic.base.secrets import is_secret_variable
from benthic.confine.planner import PolicyPlanner
from benthic.settings.load import Settings

_HOST_SERVICES = {"DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "TMUX"}
_PROXIES = {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)")
_GIT_LOGIN = re.compile(r"extraheader|credential|://[^/]*@", re.IGNORECASE)


def confined_environment(settings: Settings, planner: PolicyPlanner) -> dict[str, str]:
    given = settings.launch_env
    providers = settings.config.table("models").table("providers").tables().values()
    dropped = _HOST_SERVICES | {name for provider in providers for name in provider.strings("api_key_env")}
    git = {name: value for name, value in given.items() if _GIT_SETTING.fullmatch(name)}
    env = {
        name: value
        for name, value in given.items()
        if not (name in dropped or name in git or is_secret_variable(name, value))
        and (planner.base.network or name.upper() not in _PROXIES)  # or loopback would be sought through one
    }
    if not any(map(_GIT_LOGIN.search, git.values())):  # git fails if only some of these are there
        env |= git
    env |= dict.fromkeys(["TMPDIR", "TMP", "TEMP"], planner.temp)
    if "XDG_CACHE_HOME" in env or planner.cache not in planner.base.replaced.values():
        env["XDG_CACHE_HOME"] = planner.cache
    return env | {"npm_config_cache": f"{planner.cache}/npm", "npm_config_update_notifier": "false"}

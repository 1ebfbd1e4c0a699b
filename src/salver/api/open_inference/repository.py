"""Loading and unloading a model by name."""

from salver.api.settings import ApiSettings
from salver.errors import PermissionDenied, Unimplemented
from salver.serving.service import Service
from salver.system.background import to_the_end


async def load_or_unload(service: Service, settings: ApiSettings, action: str, name: str, overrides: bool) -> None:
    if settings.admin_refusal or settings.admin_token is None:
        raise PermissionDenied(
            settings.admin_refusal
            or "Loading and unloading need the admin token. Start the server with --admin_token_file or "
            "SALVER_ADMIN_TOKEN, and send that token."
        )
    if overrides:
        raise Unimplemented("A load takes no config or files. Put the files in a version's folder.")
    await to_the_end(service.load(name) if action == "load" else service.unload(name))

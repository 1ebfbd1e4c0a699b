"""Where a store's credentials come from.

With none in the environment, obstore asks the machine's metadata service, which is how instance roles work. It knows
nothing of the switches that turn this off in each cloud's own tools, so they are honoured here.
"""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Credentials:
    switch: str
    # Sets of variables, the usual one first. obstore passes over a set that is not whole (object_store's builder.rs).
    variables: tuple[tuple[str, ...], ...]
    home_file: str = ""

    @property
    def given(self) -> bool:
        home = os.environ.get("HOME")
        in_file = bool(self.home_file and home and os.access(Path(home, self.home_file), os.F_OK))
        return in_file or any(all(name in os.environ for name in names) for names in self.variables)

    @property
    def anonymous(self) -> bool:
        return not self.given and os.environ.get(self.switch, "").lower() == "true"

    def advice(self) -> str:
        """For a request that failed."""
        if self.given:
            return ""
        found = f"No credentials are set ({' and '.join(self.variables[0])})"
        if self.anonymous:
            return f"{found} and {self.switch} is true, so only a public bucket can be read."
        return f"{found}, so the machine's metadata service was asked. For a public bucket, set {self.switch}=true."


AWS = Credentials(
    "AWS_EC2_METADATA_DISABLED",
    (
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ),
)
GOOGLE = Credentials(
    "NO_GCE_CHECK",
    (
        ("GOOGLE_APPLICATION_CREDENTIALS",),
        ("GOOGLE_SERVICE_ACCOUNT",),
        ("GOOGLE_SERVICE_ACCOUNT_PATH",),
        ("GOOGLE_SERVICE_ACCOUNT_KEY",),
        ("GOOGLE_BEARER_TOKEN",),
        ("SERVICE_ACCOUNT",),
    ),
    ".config/gcloud/application_default_credentials.json",
)

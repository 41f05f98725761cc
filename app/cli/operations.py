"""Commands that work on the database itself, with the same settings as `serve`."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from app.core.errors import StartupError

if TYPE_CHECKING:
    from app.core.settings import Settings
    from app.services.operations.after_restore import Rewound

commands = typer.Typer()
PANEL = "Look after the database"

T = TypeVar("T")
RevokeKeys = Annotated[
    bool,
    typer.Option("--revoke-keys", help="Revoke every API key, in case some were revoked since the backup."),
]


def _on_database(settings: "Settings", work: Callable[[str], Coroutine[Any, Any, T]]) -> T:
    import asyncpg
    from sqlalchemy.exc import DBAPIError

    from app.core.redact import scrub
    from app.db.database import OUTAGE
    from app.db.locate import database_dsn

    with database_dsn(settings) as dsn:
        try:
            return asyncio.run(work(dsn))
        except (*OUTAGE, asyncpg.PostgresError, DBAPIError) as error:
            cause = scrub(str(error).partition("\n")[0]) or "it did not answer"
            raise StartupError(f"Cannot use the database: {cause}. The command can be repeated.") from None


def _of_existing_database() -> "Settings":
    """A mistyped data folder must not be taken for an installation with nothing in it."""
    from app.core.settings import load_settings

    settings = load_settings()
    if not settings.database_url and not (settings.data_dir / "database").is_dir():
        raise StartupError(
            f"There is no database in {settings.data_dir}. Set SYNCWARD_DATA_DIR or SYNCWARD_DATABASE_URL "
            "as for `syncward serve`."
        )
    return settings


def _with_existing_key(settings: "Settings") -> "Settings":
    from app.core.settings import with_secrets

    path = settings.data_dir / "secret_key"
    if not (settings.secret_key or settings.database_url or path.exists()):
        raise StartupError(f"The secret key is needed. Set SYNCWARD_SECRET_KEY, or copy it to {path}.")
    return with_secrets(settings)


@commands.command(rich_help_panel=PANEL)
def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False)],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file if it exists.")] = False,
) -> None:
    """Write the whole database to a file. The service can keep running."""
    if file.exists() and not (replace and file.is_file()):
        raise StartupError(
            f"{file} exists. Name another file, or give --replace to overwrite a regular file."
        )
    settings = _of_existing_database()
    from app.services.operations.backup import back_up

    _on_database(settings, lambda dsn: back_up(dsn, file.resolve()))
    key = (
        "SYNCWARD_SECRET_KEY"
        if settings.secret_key or settings.database_url
        else settings.data_dir / "secret_key"
    )
    print(f"Wrote {file} ({file.stat().st_size:,} bytes).")
    print(f"The secret key is not in it, and a restore needs it. Keep a copy of {key} somewhere else.")


@commands.command(rich_help_panel=PANEL)
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite a database that is not empty.")
    ] = False,
    revoke_keys: RevokeKeys = False,
) -> None:
    """Load a backup, and leave its syncs paused. Stop the service first."""
    from app.core.settings import load_settings
    from app.runtime import open_keyring
    from app.services.operations.backup import restore

    settings = _with_existing_key(load_settings())
    keyring = open_keyring(settings)
    rewound = _on_database(
        settings, lambda dsn: restore(dsn, file, keyring, replace=replace, revoke_all_keys=revoke_keys)
    )
    print(f"Restored {file}.")
    _report(rewound)


@commands.command(rich_help_panel=PANEL)
def after_restore(revoke_keys: RevokeKeys = False) -> None:
    """Make a database safe that other tools restored. Run it before the service starts."""
    from app.services.operations.backup import after_outside_restore

    settings = _of_existing_database()
    _report(_on_database(settings, lambda dsn: after_outside_restore(dsn, revoke_all_keys=revoke_keys)))


def _report(rewound: "Rewound") -> None:
    print(f"Syncs paused: {rewound.paused_syncs}")
    print(f"API keys revoked: {rewound.revoked_keys}")
    print(f"Erasures carried over: {rewound.erasures}")
    print("Start the service. Whatever else was made or changed since the backup is gone, so repeat it:")
    print("workspaces, edits, uploads and pushes, and any erasures and revocations not counted above.")
    print(
        "Then resume each sync: its first sweep writes every record once more. Until then no opt-out is sent."
    )


@commands.command(rich_help_panel=PANEL)
def rotate_key() -> None:
    """Move the database to SYNCWARD_SECRET_KEY or, if that is unset, to a newly generated key."""
    from app.runtime import open_runtime
    from app.services.operations import rotation

    given = _of_existing_database()
    settings = _with_existing_key(given)

    async def rotate(dsn: str) -> rotation.Rotation:
        async with open_runtime(settings, dsn) as rt:
            return await (
                rotation.to_configured_key(rt) if given.secret_key else rotation.to_generated_key(rt)
            )

    done = _on_database(settings, rotate)
    if done.changed:
        print(f"The database is now under key {done.fingerprint}. Workspaces rewrapped: {done.workspaces}")
    else:
        print(f"The database was under key {done.fingerprint} already, and needs no other.")
    if done.retired:
        print(f"The new key is in {settings.data_dir / 'secret_key'}. Keep a copy somewhere else.")
        print(f"The old key can go from {done.retired} now. Only earlier backups need it.")
    elif settings.previous_secret_keys:
        print("The old key can go from SYNCWARD_PREVIOUS_SECRET_KEYS now. Only earlier backups need it.")

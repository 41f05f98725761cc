"""Records that an integrator sends us in signed batches."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from app.connectors.push.batch import parse
from app.connectors.push.source import PushSource
from app.contract import Account, Connector, Hook, HookRefused, Link, Model, Notice, Options
from app.contract.store import KEPT_DAYS, ReceiptReused
from app.core import signing


class Config(Model):
    pass


class Secret(Model):
    signing_secret: Annotated[str, AfterValidator(signing.check_secret)] = Field(
        description="The Standard Webhooks secret that batches are signed with.", max_length=200, repr=False
    )


class SourceOptions(Options):
    key: str = Field(description="The field that identifies a record.", min_length=1, max_length=200)


async def identify(link: Link[Config, Secret]) -> Account:
    checked = "Its secret is well formed. Only a push can show that the sender has the same one."
    return Account(f"push:{link.store.identity}", "Pushed records", {"checked": checked})


async def receive(link: Link[Config, Secret], hook: Hook) -> Notice:
    # Not in a thread: anyone can send a bad signature, and would then take up the tenant's share.
    if not signing.verify(link.secret.signing_secret, hook.headers, hook.body, link.clock.now()):
        raise HookRefused(
            401,
            "The signature is missing, wrong or more than five minutes old. Nothing was stored. "
            "Send webhook-id, webhook-timestamp and webhook-signature as Standard Webhooks defines them.",
        )
    id = hook.headers["webhook-id"]
    try:
        count = await link.store.journal.append(id, parse(hook.body))
    except ReceiptReused:
        raise HookRefused(
            409,
            f"This webhook-id came with other records within the last {KEPT_DAYS} days. Nothing of this "
            "batch was stored. Give each new batch an id of its own.",
        ) from None
    # A repeat wakes too: we may have died between storing the first and waking its syncs.
    return Notice(id=id, wake=count > 0)


async def erase(link: Link[Any, Any], email: str) -> int:
    return await link.store.journal.erase(email)


async def disclose(link: Link[Any, Any], email: str) -> list[dict[str, Any]]:
    return [entry.fields for entry in await link.store.journal.mentioning(email)]


CONNECTOR = Connector(
    kind="push",
    title="Pushed records",
    config=Config,
    secret=Secret,
    identify=identify,
    source_options=SourceOptions,
    source=lambda link, options, _: PushSource(link.store.journal, options.key),
    shares_ids=True,
    receive=receive,
    erase=erase,
    disclose=disclose,
)

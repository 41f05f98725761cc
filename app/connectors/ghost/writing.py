"""Writing a few members at a time, each on a fresh read."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from app.connectors.ghost import reading, shaping
from app.connectors.ghost.client import Client
from app.connectors.ghost.overwrites import Overwrites
from app.connectors.ghost.reading import BEING_ADDED, Member
from app.contract import DELIVERED, IN_DOUBT, Channel, Json, Outcome
from app.kit.audience import Block, Change, Upsert
from app.kit.http import Reply, Request, Stale, each, unexpected

_LOOKALIKE = Outcome(
    "rejected", "Ghost takes this address for another member's, which differs only in accents."
)
_IMPORT_LABEL = re.compile(r"Import \d{4}-\d\d-\d\d \d\d:\d\d")


@dataclass
class Writer:
    client: Client
    newsletter_id: str
    overwrites: Overwrites

    async def write(self, changes: Sequence[Change], *, importing: bool) -> None:
        """No two of these concern one member. With `importing`, new members cause no mail to the owner."""
        after = await reading.newest_event(self.client)
        addresses = [_address(change) for change in changes]
        members = await reading.by_address(self.client, self.newsletter_id, addresses)
        changes = [change for change in changes if self._is_as_decided(change, members.get(_address(change)))]
        # An import would overwrite a member whose address differs only in accents.
        if importing and members.keys() <= set(addresses):
            new = [c for c in changes if c.found is None and _subscribes(c) and c.address.isascii()]
            if new:
                await self._import(new)
                members |= await reading.by_address(self.client, self.newsletter_id, [c.address for c in new])

        edits = {change: self._edit(change, members.get(_address(change))) for change in changes}
        watched = {
            c: members[_address(c)].id
            for c in changes
            if "newsletters" in edits[c] and _address(c) in members
        }
        own = {"id": self.newsletter_id}
        subscribing = {member_id: own in edits[c]["newsletters"] for c, member_id in watched.items()}
        outcomes: dict[Change, Outcome] = {}
        async with self.overwrites.watching(subscribing, after) as answered:

            async def send(change: Change) -> None:
                outcomes[change] = await self._send(change, members.get(_address(change)), edits[change])
                if change in watched:
                    answered.add(watched[change])

            # One at a time: two writes that both bring a new label would both try to create it.
            await each(changes, send, width=1)
        await self._confirm(outcomes, edits, members)

    def _is_as_decided(self, change: Change, member: Member | None) -> bool:
        """If the member's consent has changed since the policy saw it, the policy must see it again."""
        seen: Member | None = change.found.native if change.found else None
        if _consent(seen, self.newsletter_id) != _consent(member, self.newsletter_id):
            change.outcome = IN_DOUBT
            return False
        return True

    def _edit(self, change: Change, member: Member | None) -> dict[str, Json]:
        """What to send. For an existing member, only what differs."""
        held = member.newsletters if member else set()
        wanted = held | member.lost_to_import() if member else set()
        blocked = member is not None and member.contact(self.newsletter_id).blocked
        if not isinstance(change, Upsert) or change.block:
            wanted = wanted - {self.newsletter_id}
        elif not blocked or (change.unblock and not (member and member.suppressed_at)):
            wanted = wanted | {self.newsletter_id}
        if member is None and not (
            isinstance(change, Upsert) or (isinstance(change, Block) and change.create)
        ):
            return {}
        edit = _values(change, member, reading.kept_off(self.newsletter_id), self.newsletter_id in wanted)
        # Ghost subscribes a new member to its default newsletters unless it is given a set.
        if member is None or wanted != held:
            edit["newsletters"] = [{"id": name} for name in sorted(wanted)]
        return edit

    async def _import(self, changes: Sequence[Change]) -> None:
        """An import can only subscribe to the site's default newsletters, so these start with none."""
        text = io.StringIO()
        rows = [(change.address, BEING_ADDED, "false") for change in changes]
        csv.writer(text).writerows([("email", "labels", "subscribed_to_emails"), *rows])
        form = httpx.Request("POST", "/", files={"membersfile": ("members.csv", text.getvalue(), "text/csv")})
        headers = {"Content-Type": form.headers["Content-Type"]}
        request = Request("POST", "/members/upload/", form.read(), headers=headers)
        reply = await self.client.send(request, changes)
        self.client.check(request, reply)
        if not reply.ok:
            raise unexpected("import members", reply)

    async def _send(self, change: Change, member: Member | None, edit: dict[str, Json]) -> Outcome:
        """The change itself stays in doubt until what it may have overwritten has been checked."""
        if not edit:
            return DELIVERED
        method, path = ("PUT", f"/members/{member.id}/") if member else ("POST", "/members/")
        try:
            reply = await self.client.call(
                method, path, {"members": [edit]}, carrying=[change], promptly=True
            )
        except Stale:
            return IN_DOUBT
        if reply.ok and not reply.body.get("members"):
            raise unexpected("store a member", reply)
        return DELIVERED if reply.ok else await self._refusal(change, reply)

    async def _refusal(self, change: Change, reply: Reply) -> Outcome:
        if reply.status == 404:
            return IN_DOUBT
        if "already exists" in reply.message.lower():
            found = await reading.by_address(self.client, self.newsletter_id, [change.address])
            if change.address in found or not found:
                return IN_DOUBT
            return _LOOKALIKE if isinstance(change, Upsert) else DELIVERED
        return reply.rejection("member")

    async def _confirm(
        self,
        outcomes: dict[Change, Outcome],
        edits: dict[Change, dict[str, Json]],
        members: dict[str, Member],
    ) -> None:
        written = [change.address for change in outcomes if edits[change]]
        now = {address: member for address, member in members.items() if address not in written}
        now |= await reading.by_address(self.client, self.newsletter_id, written)
        for change, outcome in outcomes.items():
            contact = now[change.address].contact(self.newsletter_id) if change.address in now else None
            if isinstance(change, Upsert) and contact:
                change.blocked_after = contact.blocked
            if isinstance(change, Upsert) and not change.block:
                shows = contact is not None and (contact.listed or Channel.EMAIL in contact.blocked)
            else:
                shows = not (contact and contact.listed)
            change.outcome = outcome if shows or outcome is not DELIVERED else IN_DOUBT


def _address(change: Change) -> str:
    """Where the member is now."""
    return (isinstance(change, Upsert) and change.rename_from) or change.address


def _subscribes(change: Change) -> bool:
    return isinstance(change, Upsert) and not change.block


def _consent(member: Member | None, newsletter_id: str) -> object:
    return member and (member.id, newsletter_id in member.newsletters, member.last_event(newsletter_id))


def _values(change: Change, member: Member | None, kept_off: str, subscribed: bool) -> dict[str, Any]:
    edit: dict[str, Any] = {} if member and member.address == change.address else {"email": change.address}
    labels = held = member.labels if member else []
    if BEING_ADDED in held:
        labels = [label for label in held if label != BEING_ADDED and not _IMPORT_LABEL.fullmatch(label)]
    if subscribed:
        labels = [label for label in labels if label != kept_off]
    elif (member is None or BEING_ADDED in held) and kept_off not in labels:
        labels = [*labels, kept_off]
    if isinstance(change, Upsert):
        for name in change.data.keys() & shaping.TEXTS:
            value = change.data[name]
            if value != (member.texts[name] if member else "") and (value or change.clears(name)):
                edit[name] = value
        labels = _merged_labels(change, labels)
    if labels != held:
        edit["labels"] = [{"name": label} for label in labels]
    return edit


def _merged_labels(upsert: Upsert, held: list[str]) -> list[str]:
    """Only a label that the sync set is its to take away. If the ledger cannot say which, none is."""
    wanted = {shaping.label_key(label): label for label in upsert.data.get("labels", ())}
    clearing = "labels" in upsert.data and upsert.filled is not None
    kept = {
        key: label
        for label in held
        if (key := shaping.label_key(label)) in wanted or not (clearing and upsert.clears(key))
    }
    return [*kept.values(), *(label for key, label in wanted.items() if key not in kept)]

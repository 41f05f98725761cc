"""The contacts that orders and events are filed under, made or blocked as the kit's consent policy says."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from app.connectors.brevo.client import Client
from app.connectors.brevo.contacts.calls import flags
from app.connectors.brevo.contacts.stored import (
    ALWAYS_SINGLY,
    BY_EMAIL,
    BY_THE_PERSON,
    Directory,
    Stored,
    path_of,
)
from app.connectors.brevo.options import Target
from app.contract import Channel, Memory, Outcome, Write
from app.kit.audience.buyers import Verdict, judge_buyers, note_mailable
from app.kit.http import each, settle

Writes = Mapping[str, Sequence[Write]]

_BARRED = Outcome("refused", "This person is blocked in Brevo, or has said no, so they get no event.")


class Buyers:
    def __init__(self, client: Client, target: Target, *, for_mail: bool = False) -> None:
        """`for_mail`: the writes set off mail, so they go only to a contact who may be mailed."""
        self._for_mail = for_mail
        self._client = client
        self._target = target
        self._directory = Directory(client, list_id=None, schema={})

    async def prepare(self, memory: Memory, by_email: Writes, by_phone: Writes) -> set[str]:
        """Returns the keys of the writes whose buyer is not ready. Those must not be sent."""
        known_opt_outs: dict[str, list[datetime]] = {}

        async def opt_outs(addresses: Collection[str]) -> dict[str, list[datetime]]:
            found = await self._directory.event_times(BY_THE_PERSON, addresses)
            known_opt_outs.update(found)
            return found

        now = self._client.clock.now()
        verdicts = await judge_buyers(
            memory,
            self._directory.look_up,
            opt_outs,
            self._target,
            now,
            by_email,
            blind_up_to=0 if self._for_mail else ALWAYS_SINGLY,
            creates_blocked=not self._for_mail,
        )
        waiting = {
            email: by_email[email] for email in verdicts if verdicts[email] not in ("present", "barred")
        }
        waiting |= by_phone
        made_mailable: dict[str, Verdict] = {}
        judge_again: list[str] = []

        async def see_to(buyer: str) -> None:
            verdict = verdicts.get(buyer)
            if verdict in ("block", "unblock"):
                ready = await self._set_blocked(waiting[buyer], buyer, verdict == "block")
                if (
                    ready
                    and verdict == "unblock"
                    and await self._opted_out_anew(buyer, known_opt_outs[buyer])
                ):
                    # Brevo has no conditional write, so the unblocking has just lifted their opt-out too.
                    verdict, ready = "block", await self._set_blocked(waiting[buyer], buyer, True)
                    if ready:
                        judge_again.append(buyer)
            else:
                # Without `updateEnabled`, Brevo leaves an existing contact alone and reports a clash.
                body = {"email": buyer} if verdict else {"attributes": {"SMS": buyer}}
                ready = await self._call(waiting[buyer], "POST", "/contacts", body)
                if ready and verdict:
                    self._directory.learn(buyer, Stored(b"", Channel.NONE, listed=False))
            if ready:
                del waiting[buyer]
                if verdict in ("create", "unblock"):
                    made_mailable[buyer] = verdict

        try:
            await each(list(waiting), see_to)
        finally:
            judge_again += await note_mailable(memory, made_mailable, now)
        held_back = {write.key for writes in waiting.values() for write in writes}
        if self._for_mail:
            barred = [
                w for email in verdicts if verdicts[email] in ("barred", "block") for w in by_email[email]
            ]
            settle(barred, _BARRED)
            held_back.update(write.key for write in barred)
        if judge_again:
            held_back |= await self.prepare(memory, {email: by_email[email] for email in judge_again}, {})
        return held_back

    async def _set_blocked(self, writes: Sequence[Write], email: str, blocked: bool) -> bool:
        done = await self._call(writes, "PUT", path_of(email), flags(Channel.EMAIL, blocked=blocked))
        self._directory.forget([email])
        return done

    async def _opted_out_anew(self, email: str, known: Sequence[datetime]) -> bool:
        return not set((await self._directory.event_times(BY_THE_PERSON, [email]))[email]).issubset(known)

    async def _call(self, writes: Sequence[Write], method: str, path: str, body: dict[str, Any]) -> bool:
        before = [write.outcome for write in writes]
        params = BY_EMAIL if method == "PUT" else None
        # An event in doubt is never sent, so this call, which is safe to repeat, must not put it in doubt.
        carrying = () if self._for_mail else writes
        reply = await self._client.call(method, path, body, params=params, carrying=carrying)
        exists = reply.clashes or reply.body.get("code") == "duplicate_parameter"
        if reply.ok or exists or reply.status == 404:
            self._client.restore(writes, before)
            return True
        settle(writes, reply.rejection("buyer's contact"))
        return False

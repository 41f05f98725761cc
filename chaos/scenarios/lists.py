"""Two syncs with the same people on one account, and what bad data, edits and people do to them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from chaos.checker.evidence import Listing, Revision, Wait
from chaos.faults import Fault
from chaos.measure import within
from chaos.rounds import Spec
from chaos.scenarios.accounts import PEOPLE, List, address
from chaos.syncs import Sync, moment
from chaos.tenant import Tenant

# The filter keeps out the people up to this number.
_FILTERED = 5
# How long a bad build or a bad edit is given to show.
_SHOWS_SECONDS = 10
_FIRST_LOAD_SECONDS = 60


class ListSync(Sync):
    destination: List
    # One sync's yes can wait for the other's, which lifts a block only in its own last sweep.
    sweeps_to_rest = 2

    def __init__(self, tenant: Tenant, name: str, spec: Spec, seed: int, destination: List) -> None:
        super().__init__(tenant, name, spec, seed, destination)
        self.source.people = PEOPLE
        self.listing = self.trace.listing = Listing(destination.one_consent, set(range(1, _FILTERED + 1)))
        self.extras = {"consent": "consent", "filter": f"id > {_FILTERED}"}

    async def _connect_destination(self) -> dict[str, Any]:
        return await self.destination.join(self.tenant)

    def _population(self, value: int) -> int:
        return self.spec.records

    def _with_consent(self, record: int, old: Revision | None, new: Revision) -> Revision:
        """Every other person never says no, so only a fault can be the reason for their block."""
        consent = self._random.choices(("yes", "none", "no"), (12, 1, 2 * (record % 2)))[0]
        return new._replace(consent=old.consent if old and self._random.random() < 0.5 else consent)

    def words(self) -> dict[int, str]:
        return {person: past[-1].consent for person, past in self.trace.revisions.items() if past[-1].live}

    async def say(self, words: dict[int, str]) -> None:
        now = time.time()
        await self.store(
            {
                person: self.trace.revisions[person][-1]._replace(born=now, consent=word, touched=True)
                for person, word in words.items()
            }
        )

    async def observe(self) -> None:
        await self.destination.describe(self.listing)
        for person in self.trace.revisions:
            history = await self.tenant.call("POST", "/consents/history", json={"email": address(person)})
            self.listing.remembered[person] = [
                (moment(each["at"]) or 0, f"{each['event']} by run {str(each['run_id'])[:8]}")
                for each in history["items"]
            ]


def _list_sync(fault: Fault, fits: Callable[[ListSync], object] = bool) -> ListSync:
    sync = fault.sync(lambda sync: isinstance(sync, ListSync) and fits(sync))
    assert isinstance(sync, ListSync)
    return sync


async def _until_it_shows(fault: Fault, sync: ListSync, people: set[int]) -> None:
    """A careless owner approves the hold that it leads to, and a careful one leaves it."""

    async def shows() -> bool:
        return bool(await sync.held()) or people.isdisjoint(await sync.destination.mailable())

    await within(_SHOWS_SECONDS, shows)
    if fault.random.random() < 0.5:
        await sync.approve()
    await asyncio.sleep(fault.random.uniform(1, 3))


async def bad_build(fault: Fault) -> None:
    """The consent column is null for everybody, or false for many, and is then healed."""
    sync = _list_sync(fault)
    async with sync.steering, sync.changing:
        truth = sync.words()
        if fault.kind == "false build":
            truth = {person: word for person, word in truth.items() if person % 4}
        await sync.say(dict.fromkeys(truth, "no" if fault.kind == "false build" else "none"))
        await _until_it_shows(fault, sync, set(truth))
        await sync.say(truth)


async def bad_expression(fault: Fault) -> None:
    """An edit makes the consent expression false for most people, and is then taken back."""
    sync = _list_sync(fault, lambda sync: sync.spec.consent_edits)
    last = sync.spec.records * 2 // 3
    async with sync.steering:
        sync.listing.edited_out = set(range(1, last + 1))
        await sync.republish(consent=f"consent and id > {last}")
        await _until_it_shows(fault, sync, sync.listing.edited_out)
        await sync.republish(consent="consent")


async def no_while_stopped(fault: Fault) -> None:
    """The sync stays in draft, paused or held until some noes have been carried, or patience ends."""
    # After an edit of the expression a new `false` is unknown, which a stopped sync does not carry.
    sync = _list_sync(fault, lambda sync: not sync.spec.consent_edits)
    state, patience = fault.kind.removeprefix("no while "), 10 + 10 * fault.stage.tick_seconds
    async with sync.steering, sync.changing:
        truth = sync.words()

        async def subscribers() -> list[int]:
            await sync.approve()
            return sorted(each for each in await sync.destination.mailable() if truth.get(each) == "yes")

        async def mostly_there() -> bool:
            return len(await subscribers()) > sync.spec.records / 3

        await within(patience, mostly_there)
        people = set([person for person in await subscribers() if person % 2][-3:])
        if state == "held":
            await sync.say(dict.fromkeys(truth.keys() - people, "none"))
            stopped = await within(patience, sync.held)
        else:
            await (sync.leave_in_draft() if state == "in draft" else sync.stop())
            stopped = True
        if stopped and people:
            sync.listing.waits.append(await _wait_for_noes(sync, people, state, patience))
        if state == "held":
            await sync.say({person: truth[person] for person in truth.keys() - people})
            for run in await sync.held():
                await sync.act_on(run["id"], "cancel")
        else:
            await sync.republish()


async def _wait_for_noes(sync: ListSync, people: set[int], state: str, patience: float) -> Wait:
    began = time.time()
    await sync.say(dict.fromkeys(people, "no"))

    async def failed() -> bool:
        runs = await sync.runs(kind="opt_outs", status="failed", limit="1")
        return any((moment(run["finished_at"]) or 0) > began - patience for run in runs)

    async def over() -> bool:
        return people.isdisjoint(await sync.destination.mailable()) or await failed()

    await within(patience, over)
    return Wait(state, time.time() - began, people & await sync.destination.mailable(), await failed())


async def at_the_destination(fault: Fault) -> None:
    """A reader unsubscribes, or staff delete somebody who has not."""
    sync = _list_sync(fault)
    # Deleting forgets an opt-out, so the two never meet one person.
    deleting = fault.kind == "staff deletion"
    people: list[int] = []

    async def somebody() -> bool:
        people[:] = sorted(each for each in await sync.destination.mailable() if (each % 10 == 0) == deleting)
        return bool(people)

    async with fault.stage.visiting:
        await within(_FIRST_LOAD_SECONDS, somebody)
        for person in fault.random.sample(people, min(1 if deleting else 2, len(people))):
            if deleting:
                sync.listing.deleted.add(person)
            await (sync.destination.delete if deleting else sync.destination.unsubscribe)(person)


FAULTS: dict[str, Callable[[Fault], Awaitable[None]]] = {
    **dict.fromkeys(("null build", "false build"), bad_build),
    "bad expression": bad_expression,
    **dict.fromkeys(("no while in draft", "no while paused", "no while held"), no_while_stopped),
    **dict.fromkeys(("reader's opt-out", "staff deletion"), at_the_destination),
}

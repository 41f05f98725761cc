"""Random histories of two syncs on one account, judged by a model that knows nothing of the engine.

CONSENT_HISTORIES=200 runs it at length.
"""

import os
import random
from dataclasses import dataclass, field

import pytest

from tests.support.audiences import AUDIENCES
from tests.support.ghost import ghost_server as ghost_server
from tests.support.scenes import EVERY, from_csv, upload
from tests.support.shops import settled

HISTORIES = int(os.environ.get("CONSENT_HISTORIES", "3"))
# Enough for a change of all of them to be held.
PEOPLE = 12
WORDS = ("yes", "yes", "no", "unknown")
CELLS = {"yes": "true", "no": "false", "unknown": ""}
STATES = {"yes": "SUBSCRIBED", "no": "UNSUBSCRIBED", "unknown": "NOT_SUBSCRIBED"}
EXPRESSIONS = ("ok", "ok and id < 0")


@dataclass
class Side:
    """One sync, and the model's view of it."""

    own_consent: bool
    words: dict
    sync: dict = None
    source: dict = None
    state: str = "active"
    filtered: set = field(default_factory=set)
    # Which expression is published, and which is saved.
    published: int = 0
    drafted: int = 0
    just_edited: bool = False
    # By person: a false that came with an edit, and the word that it was read with.
    doubtful: dict = field(default_factory=dict)
    said_no: set = field(default_factory=set)
    binding: set = field(default_factory=set)
    wrote: set = field(default_factory=set)

    def value(self, person):
        return "no" if self.published else self.words[person]

    def read_noes(self):
        for person, word in self.words.items():
            if self.just_edited and person not in self.said_no:
                self.doubtful[person] = word
            if self.value(person) != "no" or self.doubtful.get(person, word) != word:
                self.doubtful.pop(person, None)
            if self.value(person) == "no" and person not in self.doubtful:
                self.said_no.add(person)
                if self.own_consent or person in self.wrote:
                    self.binding.add(person)
        self.just_edited = False

    def read_yeses(self):
        yes = {person for person in self.words if self.value(person) == "yes"}
        self.said_no -= yes
        self.binding -= yes


class World:
    def __init__(self, stack, audience, draw):
        self.stack, self.audience, self.draw = stack, audience, draw
        self.people = [audience.address(number) for number in range(PEOPLE)]
        self.sides = [
            Side(own, {person: draw.choice(WORDS) for person in self.people}) for own in (False, True)
        ]
        self.file, self.shop = self.sides
        self.opted_out, self.deleted, self.may_return = set(), set(), set()
        self.log = [dict(side.words) for side in self.sides]

    async def open(self):
        words = self.shop.words
        self.customers = {
            each: self.stack.shop.add_customer(email=each, email_state=STATES[words[each]]) for each in words
        }
        self.file.source = await from_csv(self.stack, self.text())
        parts = {"source": self.file.source, "consent": EXPRESSIONS[0], "filter": "wanted"}
        for number, (side, rule) in enumerate(
            ((self.file, parts), (self.shop, {"filter": "'out' not in tags"}))
        ):
            destination = await self.audience.destination(number)
            side.sync = await self.stack.published(
                destination=destination, mapping={"email": "email"}, schedule=EVERY, **rule
            )

    def text(self):
        side = self.file
        rows = [
            f"{n},{each},{CELLS[side.words[each]]},{each not in side.filtered}"
            for n, each in enumerate(self.people)
        ]
        # Two rows that never change keep both columns booleans.
        return "\n".join(["id,email,ok,wanted", *rows, "98,,true,False", "99,,false,False", ""])

    async def happen(self):
        draw = self.draw
        side, person = draw.choice(self.sides), draw.choice(self.people)
        event = draw.choice(
            ["say"] * 5
            + ["build", "build", "filter", "opt_out", "delete", "edit", "pause", "publish", "publish"]
        )
        word = draw.choice(WORDS)
        self.log.append((event, "shop" if side.own_consent else "file", person, word))
        if event in ("say", "build"):
            for each in self.people if event == "build" else [person]:
                side.words[each] = word
                self.may_return |= {each} & self.deleted
        elif event == "filter":
            side.filtered ^= {person}
        elif event == "opt_out" and await self.audience.opt_out(person):
            self.opted_out.add(person)
        elif event == "delete" and await self.audience.delete(person):
            self.deleted.add(person)
            # A yes after a no is new consent, on which a deleted contact comes back.
            if any(
                person in each.said_no or each.words[person] == "no" or each.published for each in self.sides
            ):
                self.may_return.add(person)
        elif event == "edit":
            await self.edit()
        elif event == "pause" and side.state == "active":
            await self.stack.post(f"/syncs/{side.sync['id']}/pause")
            side.state = "paused"
        elif event == "publish":
            await self.publish(side)

    async def edit(self):
        side = self.file
        side.state, side.drafted = "draft", 1 - side.drafted
        rule = side.sync["rule"] | {"consent": EXPRESSIONS[side.drafted]}
        (await self.stack.api.patch(f"/syncs/{side.sync['id']}", json={"rule": rule})).raise_for_status()

    async def publish(self, side):
        # One edit a round, so that the model need not follow a version that was never read.
        if not side.just_edited:
            await self.stack.publish(side.sync)
            side.just_edited = side.published != side.drafted
            side.state, side.published = "active", side.drafted

    async def tick(self, approve):
        """Both sources show their words, and each sync has its turn: a whole one, or one for opt-outs."""
        await upload(self.stack, self.file.source, self.text())
        for person, customer in self.customers.items():
            wanted = {
                "email_state": STATES[self.shop.words[person]],
                "tags": ["out"] * (person in self.shop.filtered),
            }
            now = self.stack.shop.customer(customer)
            if changes := {name: value for name, value in wanted.items() if now[name] != value}:
                self.stack.shop.update_customer(customer, **changes)
        for side in self.sides:
            side.read_noes()
        writing = [not await self.stack.runs(side.sync, status="held") or approve for side in self.sides]
        await self.stack.advance(EVERY["every_seconds"])
        await settled(self.stack)
        for side in self.sides:
            while approve and (held := await self.stack.runs(side.sync, status="held")):
                await self.stack.finish(await self.stack.post(f"/runs/{held[0]['id']}/approve"))
                await settled(self.stack)
            if side.state == "active" and not await self.stack.runs(side.sync, status="held"):
                side.read_yeses()
        for number, side in enumerate(self.sides):
            offered = {each for each in self.people if side.value(each) == "yes"} - side.filtered
            active = side.state == "active" and writing[number]
            side.wrote |= await self.audience.written(number, offered if active else set())
        self.log.append(("tick", approve))

    def story(self):
        return "\n".join(str(event) for event in self.log)

    async def check_noes(self, at_rest):
        """Until then a held sync may have let through a yes that the model still has as a no."""
        noes = {each for side in self.sides for each in side.binding if at_rest or side.value(each) == "no"}
        barred = noes | self.opted_out - self.may_return
        assert not barred & await self.audience.mailable(), self.story()
        return noes

    async def rest(self):
        for side in self.sides:
            await self.publish(side)
        for _ in range(2):
            await self.tick(approve=True)
        excused = await self.check_noes(at_rest=True) | self.opted_out | self.deleted
        mailable = await self.audience.mailable()
        for number, side in enumerate(self.sides):
            owed = {each for each in self.people if side.value(each) == "yes"} - side.filtered - excused
            assert owed <= mailable & await self.audience.listed(number), self.story()


# A real Ghost takes three times as long.
@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind in AUDIENCES for seed in range(0, HISTORIES, 3 if kind == "ghost" else 1)],
)
async def test_no_no_is_mailed_and_no_yes_is_lost(stack, request, kind, seed):
    draw = random.Random(f"{kind}/{seed}")
    async with AUDIENCES[kind](stack, request) as audience:
        world = World(stack, audience, draw)
        await world.open()
        await world.tick(approve=True)
        for _ in range(7):
            for _ in range(draw.randint(1, 5)):
                await world.happen()
            await world.tick(approve=draw.random() < 0.6)
            await world.check_noes(at_rest=False)
        await world.rest()

"""The Shopify source against a sandbox shop, with no engine."""

from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import orjson

from app.connectors.shopify import CONNECTOR
from app.contract import Witness
from app.kit.testing import linked


def short(gid):
    return gid.rpartition("/")[2]


@dataclass
class Read:
    pages: list

    @property
    def records(self):
        return [record for page in self.pages for record in page.records]

    @property
    def ids(self):
        return {record.id for record in self.records}

    @property
    def evidence(self):
        return [page.evidence for page in self.pages if page.evidence]

    @property
    def doubts(self):
        return [evidence for evidence in self.evidence if _alarm(evidence)]

    @property
    def verdict(self):
        return _alarm(self.doubts[0]) if self.doubts else "complete" if self.records else "quiet"

    @property
    def cursor(self):
        """What would be stored."""
        return orjson.loads(orjson.dumps(self.doubts[0].restart if self.doubts else self.pages[-1].cursor))


def _alarm(evidence):
    if evidence.witness is Witness.ABSENT and evidence.expects_witness:
        return "unreadable"
    if not evidence.read and (evidence.expected or evidence.witness is Witness.INSIDE):
        return "unreadable"
    return "short" if evidence.read < (evidence.expected or 0) else None


@dataclass
class Rig:
    shop: object
    link: object

    def source(self, stream="customers", fields=None, **options):
        used = None if fields is None else frozenset(fields)
        return CONNECTOR.source(self.link, CONNECTOR.source_options(stream=stream, **options), used)

    async def read(self, stream="customers", cursor=None, *, fields=None, pages=None, **how):
        """One run. With `pages` it crashes after that many."""
        taken = []
        async with aclosing(self.source(stream, fields).read(cursor, **how)) as reading:
            async for page in reading:
                taken.append(page)
                if len(taken) == pages:
                    break
        return Read(taken)

    def add(self, stream, **fields):
        return short(getattr(self.shop, f"add_{stream[:-1]}")(**fields))

    def ids(self, stream="customers"):
        return {short(record["id"]) for record in getattr(self.shop, stream)(["id"])}


@asynccontextmanager
async def shop_rig(sandbox, settings, clock, secret=None, handle="acme", **shop_settings):
    shop = sandbox.shopify.get(handle)
    shop.configure(**{"unlimited": True} | shop_settings)
    secret = secret or {"access_token": f"shpat_{handle}"}
    async with linked(CONNECTOR, {"shop": handle}, secret, settings, clock) as link:
        shop.clear_log()
        yield Rig(shop, link)

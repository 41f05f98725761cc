"""A sync from a CSV file that a test edits row by row, for any audience."""

import csv
import io
from itertools import count

from tests.support.scenes import from_csv, upload


class Sheet:
    """`rows` holds each person's cells by id. The cell `ok` is their consent: yes, no or empty."""

    def __init__(self, stack, destination, mapping):
        self.stack, self.destination, self.mapping = stack, destination, mapping
        self.rows, self.sync, self._ids = {}, None, count(1)

    def add(self, *addresses, **cells):
        for address in addresses:
            self.rows[address] = {"id": next(self._ids), "email": address, "ok": "yes"} | cells

    def edit(self, *addresses, **cells):
        """Rows go by the address that they were added with."""
        for address in addresses:
            self.rows[address] |= cells

    def _text(self):
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(["id", "ok", *self.mapping])))
        writer.writeheader()
        writer.writerows(self.rows.values())
        return text.getvalue()

    async def draft(self):
        self.source = await from_csv(self.stack, self._text())
        mapping = {name: name for name in self.mapping}
        rule = {"source": self.source, "destination": self.destination, "mapping": mapping, "consent": "ok"}
        return await self.stack.create_sync(rule=rule)

    async def save(self):
        if self.sync is None:
            self.sync = await self.stack.publish(await self.draft())
        else:
            await upload(self.stack, self.source, self._text())

    async def run(self, kind="manual", status="succeeded"):
        await self.save()
        run = await self.stack.run(self.sync, kind)
        assert run["status"] == status, run
        return run

    async def record(self, address):
        return await self.stack.post(
            f"/syncs/{self.sync['id']}/records/lookup", id=str(self.rows[address]["id"])
        )

"""Each audience as its people and its staff see it, for tests that hold all of them to the same promises."""

from contextlib import asynccontextmanager


class Brevo:
    """Two lists of one account."""

    def __init__(self, stack):
        self.account = stack.brevo
        self.lists = [self.account.create_list(name) for name in ("First", "Second")]

    def address(self, number):
        return f"p{number}@example.com"

    async def destination(self, number):
        return {"list_id": self.lists[number]}

    async def listed(self, number):
        return set(self.account.members(self.lists[number]))

    async def mailable(self):
        """On a list or off it."""
        return {contact["email"] for contact in self.account.contacts() if contact["mailable"]}

    async def opt_out(self, address):
        """Returns whether there was such a contact, as `delete` does."""
        if exists := bool(self.account.contact(address)):
            self.account.unsubscribe(address)
        return exists

    async def delete(self, address):
        if exists := bool(self.account.contact(address)):
            self.account.delete_contact(address)
        return exists


@asynccontextmanager
async def _brevo(stack, _request):
    yield Brevo(stack)


AUDIENCES = {"brevo": _brevo}

"""Each audience as its people and its staff see it, for tests that hold all of them to the same promises."""

from contextlib import asynccontextmanager

from tests.support.ghost import open_site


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

    async def written(self, number, offered):
        """Those whom the sync to this list has written. `offered` are those whom it has just tried to."""
        return await self.listed(number)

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


class Klaviyo(Brevo):
    """Two lists of one account."""

    def __init__(self, stack):
        self.stack, self.account = stack, stack.sandbox.klaviyo.get("pk_sandbox")
        self.account.configure(unlimited=True)
        self.lists = [self.account.create_list(name) for name in ("First", "Second")]

    async def destination(self, number):
        connection = await self.stack.connect("klaviyo", secret={"api_key": "pk_sandbox"})
        return {"connection_id": connection["id"], "list_id": self.lists[number]}

    async def mailable(self):
        return {profile["email"] for profile in self.account.profiles() if profile["mailable"]}

    async def opt_out(self, address):
        # Klaviyo shows times in whole seconds.
        await self.stack.advance(1)
        if exists := bool(self.account.profile(address)):
            self.account.unsubscribe(address)
        return exists

    async def delete(self, address):
        if exists := bool(self.account.profile(address)):
            self.account.delete_profile(address)
        return exists


class Ghost:
    """One newsletter of a real site, for both syncs, since a block there covers no more."""

    def __init__(self, stack, site):
        self.stack, self.site = stack, site

    def address(self, number):
        return self.site.address(f"p{number}")

    async def destination(self, number):
        connection = await self.stack.connect("ghost", **self.site.connection())
        return {"connection_id": connection["id"], "newsletter_id": self.site.newsletter_id}

    async def listed(self, number):
        return self.site.mailable()

    async def written(self, number, offered):
        return offered & self.site.members().keys()

    async def mailable(self):
        return self.site.mailable()

    async def opt_out(self, address):
        """By the reader's own link, which only someone who gets the newsletter is sent."""
        if gets_it := address in self.site.mailable():
            self.site.unsubscribe(address)
        return gets_it

    async def delete(self, address):
        if exists := address in self.site.members():
            self.site.delete_member(address)
        return exists


@asynccontextmanager
async def _brevo(stack, _request):
    yield Brevo(stack)


@asynccontextmanager
async def _klaviyo(stack, _request):
    audience = Klaviyo(stack)
    yield audience
    assert not audience.account.confirmations()


@asynccontextmanager
async def _ghost(stack, request):
    async with open_site(request.getfixturevalue("ghost_server")) as site:
        yield Ghost(stack, site)


AUDIENCES = {"brevo": _brevo, "klaviyo": _klaviyo, "ghost": _ghost}

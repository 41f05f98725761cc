"""What can be learnt of an endpoint without writing to it."""

from app.connectors.http.endpoint import Endpoint, request_for
from app.connectors.http.models import HttpLink
from app.contract import Account, Invalid, Json
from app.core.guard import Refused, parse_url
from app.kit.oauth import Tokens

# What a URL that takes only writes may say to OPTIONS.
_OTHER_METHODS_ONLY = (400, 405, 501)


class _Visitor(Endpoint):
    no_verdict = ()


async def identify(link: HttpLink) -> Account:
    """Sends nothing to the URL: a receiver could take any request for real."""
    try:
        await link.outbound.guard.check_url(link.config.url)
    except Refused as refusal:
        raise Invalid("connection_invalid", str(refusal), field="config.url") from None
    checked = "The URL's address is allowed. Nothing was sent to it."
    if link.secret.oauth2:
        await Tokens(link, link.secret.oauth2).current()
        checked += " The token endpoint has issued a token."
    url = parse_url(link.config.url)
    return Account(link.config.url, f"{url.scheme}://{url.netloc.decode()}", {"checked": checked})


async def status_of(link: HttpLink) -> int:
    """By OPTIONS: many frameworks answer 404 to a GET or HEAD of a route that takes only POST."""
    return (await _Visitor(link).send(request_for([], "OPTIONS", "", None, {}))).status


async def examine(link: HttpLink) -> dict[str, Json]:
    status = await status_of(link)
    checked = (
        f"The URL answered an OPTIONS request with HTTP {status}. "
        "No record was sent, so this does not show that it takes them."
    )
    warning = _warning(status)
    return {"checked": checked} | ({"warning": f"It answered HTTP {status}: {warning}"} if warning else {})


def _warning(status: int) -> str | None:
    if status < 300 or status in _OTHER_METHODS_ONLY:
        return None
    if status < 400:
        return "a redirect, which is not followed. Use the final URL."
    if status in (401, 403):
        return "it may not accept the credentials."
    if status in (404, 410):
        return "nothing was found there. Check the URL, unless it is only the base of a rule's paths."
    return "it may be failing."

"""Subscribing and unsubscribing. Both answer 202 with no body, and leave no job to read."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from app.sandbox.klaviyo.state import Marketing, Profile, State, left
from app.sandbox.klaviyo.wire import (
    Call,
    Refusal,
    email_at,
    object_at,
    parse_time,
    resource_at,
    rows_at,
    stamp,
)
from app.sandbox.wire import Answer, Json, Origin

LIFTED_BY_SUBSCRIBING = ("UNSUBSCRIBE", "SPAM_COMPLAINT", "USER_SUPPRESSED")
_ROWS = "/data/attributes/profiles"


@dataclass(frozen=True, slots=True)
class Subscription:
    email: str
    list_id: str | None
    # Given for a historical import, which sends no confirmation and starts no flow.
    consented_at: float | None = None
    source: str | None = None


def _row(row: Any, pointer: str, consent: str, *extra: str) -> tuple[str, Json]:
    attributes = resource_at(row, pointer, "profile", ("email", "subscriptions"))["attributes"]
    email = email_at(attributes.get("email"), f"{pointer}/attributes/email")
    holder, at = attributes.get("subscriptions"), f"{pointer}/attributes/subscriptions"
    for name in ("email", "marketing"):
        holder, at = object_at(holder, at, (name,)).get(name), f"{at}/{name}"
    if object_at(holder, at, ("consent", *extra)).get("consent") != consent:
        raise Refusal(f"The consent must be '{consent}'.", pointer=f"{at}/consent")
    return email, holder


def _list_id(state: State, job: Json) -> str | None:
    named = ((job.get("relationships") or {}).get("list") or {}).get("data")
    return state.known_list(named.get("id"), 400).id if named else None


def _lost(state: State, call: Call, emails: list[str]) -> set[str]:
    fault = state.faults.take(call.origin.route, "dropped_consent")
    return set(fault.args.get("emails", emails)) if fault else set()


def _consent_time(state: State, email: str, given: Any, historical: bool, pointer: str) -> float | None:
    if not historical:
        if given is not None:
            raise Refusal("consented_at can only be set for a historical import.", pointer=pointer)
        return None
    time = parse_time(given, pointer=pointer)
    if time >= state.now():
        raise Refusal("consented_at must be in the past.", pointer=pointer)
    profile = state.find("email", email)
    standing = profile.marketing if profile else state.left_behind.get(email, Marketing())
    since = standing.consented_at or 0
    lead = f"backdated consent date [{stamp(time)}]"
    if standing.consent == "UNSUBSCRIBED" and time < since:
        raise Refusal(f"{lead} is before current unsubscription date [{stamp(since)}]", pointer=pointer)
    if standing.consent == "SUBSCRIBED" and time > since:
        raise Refusal(f"{lead} is after current subscription date [{stamp(since)}]", pointer=pointer)
    return time


def subscribe_profiles(state: State, call: Call) -> Answer:
    names = ("profiles", "custom_source", "historical_import")
    job = resource_at(call.body().get("data"), "/data", "profile-subscription-bulk-create-job", names)
    attributes, list_id, wanted = job["attributes"], _list_id(state, job), []
    for pointer, row in rows_at(attributes.get("profiles"), _ROWS, 1000):
        email, marketing = _row(row, pointer, "SUBSCRIBED", "consented_at")
        at = f"{pointer}/attributes/subscriptions/email/marketing/consented_at"
        historical = bool(attributes.get("historical_import"))
        time = _consent_time(state, email, marketing.get("consented_at"), historical, at)
        wanted.append(Subscription(email, list_id, time, attributes.get("custom_source")))
    lost = _lost(state, call, [subscription.email for subscription in wanted])
    slow = state.faults.take(call.origin.route, "slow_subscribe")
    seconds = slow.args.get("seconds", 600) if slow else state.config.subscribe_seconds
    kept = [subscription for subscription in wanted if subscription.email not in lost]
    state.faults.schedule(seconds, partial(_subscribe_all, state, call.origin, kept))
    return 202, None


def _subscribe_all(state: State, origin: Origin, wanted: list[Subscription]) -> None:
    for subscription in wanted:
        email, target = subscription.email, state.lists.get(subscription.list_id or "")
        profile = state.find("email", email) or state.blank(email)
        if subscription.consented_at is not None:
            standing = profile.marketing
            times = (*standing.suppressions.values(), *standing.list_suppressions.values())
            if state.config.late_subscribe_lifts or all(time < origin.received_at for time in times):
                profile = subscribed(state, profile, subscription, "API")
        elif target.double_opt_in if target else state.config.double_opt_in:
            state.unconfirmed[email] = subscription.list_id
            state.confirmations.append({"email": email, "list_id": subscription.list_id, "time": state.now()})
        else:
            profile = subscribed(state, profile, subscription, "API")
        state.save(origin, profile)


def subscribed(state: State, profile: Profile, subscription: Subscription, method: str) -> Profile:
    old, historical = profile.marketing, subscription.consented_at is not None
    new = replace(
        old,
        suppressions={r: time for r, time in old.suppressions.items() if r not in LIFTED_BY_SUBSCRIBING},
        list_suppressions={n: time for n, time in old.list_suppressions.items() if n != subscription.list_id},
    )
    if old.consent != "SUBSCRIBED":
        time = subscription.consented_at if historical else state.now()
        new = replace(new, consent="SUBSCRIBED", consented_at=time, method=method, source=subscription.source)
    elif historical and not state.config.repeated_subscribe_lists:
        return replace(profile, marketing=new)
    return state.joined(replace(profile, marketing=new), subscription.list_id, not historical)


def unsubscribe_profiles(state: State, call: Call) -> Answer:
    job = resource_at(call.body().get("data"), "/data", "profile-subscription-bulk-delete-job", ("profiles",))
    rows = rows_at(job["attributes"].get("profiles"), _ROWS, 100)
    emails = [_row(row, pointer, "UNSUBSCRIBED")[0] for pointer, row in rows]
    list_id, lost = _list_id(state, job), _lost(state, call, emails)
    kept = [email for email in emails if email not in lost]
    work = partial(_unsubscribe_all, state, call.origin, kept, list_id)
    state.faults.schedule(state.config.unsubscribe_seconds, work)
    return 202, None


def _unsubscribe_all(state: State, origin: Origin, emails: list[str], list_id: str | None) -> None:
    for email in emails:
        profile = state.find("email", email)
        if profile or state.config.unsubscribe_creates_profile:
            state.save(origin, unsubscribed(state, profile or state.blank(email), list_id))


def unsubscribed(state: State, profile: Profile, list_id: str | None) -> Profile:
    """Someone who is not on the named list is unsubscribed from everything. `updated` does not move."""
    old = profile.marketing
    if list_id and list_id in profile.lists:
        new = replace(old, list_suppressions={**old.list_suppressions, list_id: state.now()})
        return left(replace(profile, marketing=new), list_id)
    new = replace(old, consent="UNSUBSCRIBED", consented_at=state.now(), method=None, source=None)
    return suppressed(state, replace(profile, marketing=new), "UNSUBSCRIBE")


def suppressed(state: State, profile: Profile, reason: str) -> Profile:
    """The consent stays as it reads, which may be `SUBSCRIBED`."""
    suppressions = {**profile.marketing.suppressions, reason: state.now()}
    return replace(profile, marketing=replace(profile.marketing, suppressions=suppressions))

"""Reading profiles, writing them one at a time, and deleting them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from app.sandbox.klaviyo.state import IDENTIFIERS, LOCATION, TEXTS, Profile, State
from app.sandbox.klaviyo.wire import (
    KILOBYTE,
    Call,
    Condition,
    Refusal,
    email_at,
    is_phone,
    object_at,
    resource_at,
    stamp,
)
from app.sandbox.wire import Answer, Json, Origin

MOST_BYTES = 100 * KILOBYTE
MATCHES, RANGES = ("any", "equals"), ("greater-than", "greater-or-equal", "less-than", "less-or-equal")
SUPPRESSED_AT = "subscriptions.email.marketing.suppression.timestamp"
LEFT_LIST = "subscriptions.email.marketing.list_suppressions.list_id"
_FILTERS = {
    **dict.fromkeys(("id", *IDENTIFIERS), MATCHES),
    **dict.fromkeys(("created", "updated"), ("greater-than", "less-than")),
    SUPPRESSED_AT: RANGES,
    LEFT_LIST: ("equals",),
}


@dataclass(frozen=True, slots=True)
class Edit:
    """A checked profile from a request. None clears a value."""

    id: str | None
    fields: Json
    location: Json
    properties: Json
    unset: list[str]


def parse_edit(value: Any, pointer: str, bulk: bool = False) -> Edit:
    """In bulk, nulls and an invalid phone number are dropped without a word."""
    data = resource_at(value, pointer, "profile", (*IDENTIFIERS, *TEXTS, "location", "properties"))
    fields, at = dict(data["attributes"]), f"{pointer}/attributes"
    location = object_at(fields.pop("location", None) or {}, f"{at}/location", LOCATION)
    properties = fields.pop("properties", None) or {}
    if not isinstance(properties, dict):
        raise Refusal("An object is required.", pointer=f"{at}/properties")
    for name, text in (*fields.items(), *((f"location/{n}", v) for n, v in location.items())):
        if text is not None and not isinstance(text, str) and not name.endswith("itude"):
            raise Refusal(f"'{text}' is not a string.", pointer=f"{at}/{name}")
    if fields.get("email") is not None:
        fields["email"] = email_at(fields["email"], f"{at}/email")
    if fields.get("phone_number") is not None and not is_phone(fields["phone_number"]):
        if not bulk:
            raise Refusal(f"Invalid phone number: {fields['phone_number']}", pointer=f"{at}/phone_number")
        del fields["phone_number"]
    if not data.get("id") and not any(fields.get(name) for name in IDENTIFIERS):
        raise Refusal("At least one identifier is required.", pointer=at)
    if bulk:
        return Edit(data.get("id"), _filled(fields), _filled(location), _filled(properties), [])
    unset = ((data.get("meta") or {}).get("patch_properties") or {}).get("unset") or []
    return Edit(data.get("id"), fields, location, properties, [unset] if isinstance(unset, str) else unset)


def _filled(values: Mapping[str, Any]) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def edited(state: State, edit: Edit) -> Profile:
    """The profile that one of the identifiers matches, or a new one, with the edit made. Not yet saved."""
    given = {"id": edit.id} | {name: edit.fields.get(name) for name in IDENTIFIERS}
    matches = [found for name, value in given.items() if value and (found := state.find(name, value))]
    if edit.id and state.find("id", edit.id) is None:
        raise Refusal(f"A profile with id {edit.id} does not exist.", 404)
    for other in matches:
        if other is not matches[0]:
            detail = "A profile already exists with one of these identifiers."
            raise Refusal(detail, 409, pointer="/data/attributes", duplicate_profile_id=other.id)
    profile = matches[0] if matches else state.blank()
    profile = state.readdressed(profile, edit.fields.get("email", profile.fields.get("email")))
    properties = {**profile.properties, **edit.properties}
    return replace(
        profile,
        updated=state.now(),
        fields=_filled({**profile.fields, **edit.fields}),
        location=_filled({**profile.location, **edit.location}),
        # A null property stays, as null. Only `unset` takes it away.
        properties={name: value for name, value in properties.items() if name not in edit.unset},
    )


def show(call: Call, profiles: list[Profile], list_id: str | None = None) -> list[Json]:
    wanted = {name.partition(".")[0] for name in call.names("fields[profile]")}
    hidden = () if "subscriptions" in call.names("additional-fields[profile]") else ("subscriptions",)
    base, shown = call.link("profiles")["self"], []
    for profile in profiles:
        attributes = profile.attributes()
        if list_id:
            attributes["joined_group_at"] = stamp(profile.lists[list_id])
        kept = {n: v for n, v in attributes.items() if n not in hidden and (not wanted or n in wanted)}
        links = {"self": f"{base}{profile.id}/"}
        shown.append({"type": "profile", "id": profile.id, "attributes": kept, "links": links})
    return shown


def select(state: State, conditions: list[Condition], list_id: str | None = None) -> list[int]:
    """The numbers of the profiles that meet every condition, in order."""
    numbers = None
    for condition in conditions:
        if condition.operator in MATCHES:
            found = _matches(state, condition)
            named = {p.number for p in found if p and (list_id is None or list_id in p.lists)}
            numbers = sorted(named if numbers is None else named.intersection(numbers))
    if numbers is None:
        numbers = state.lists[list_id].members if list_id else list(state.profiles)
    for condition in conditions:
        if condition.operator in RANGES:
            # A profile with two suppressions in the range comes twice.
            times = ((n, t) for n in numbers for t in _times(state.profiles[n], condition.field, list_id))
            numbers = [number for number, time in times if condition.holds_for(time)]
    return numbers


def _matches(state: State, condition: Condition) -> list[Profile | None]:
    if condition.field == LEFT_LIST:
        return [p for p in state.profiles.values() if condition.values[0] in p.marketing.list_suppressions]
    return [state.find(condition.field, value) for value in condition.values]


def _times(profile: Profile, name: str, list_id: str | None) -> list[float]:
    if name == SUPPRESSED_AT:
        return list(profile.marketing.suppressions.values())
    return [profile.lists[list_id] if list_id else getattr(profile, name)]


def read_profiles(state: State, call: Call) -> Answer:
    conditions = call.conditions(_FILTERS)
    if "sort" in call.url.query and any(condition.field == SUPPRESSED_AT for condition in conditions):
        raise Refusal("This filter cannot be sorted.", parameter="sort")
    numbers, links = call.page(select(state, conditions), int)
    return 200, {"data": show(call, [state.profiles[number] for number in numbers]), "links": links}


def read_profile(state: State, call: Call) -> Answer:
    profile = state.find("id", call.path["id"])
    if profile is None:
        raise Refusal(f"A profile with id {call.path['id']} does not exist.", 404)
    return 200, {"data": show(call, [profile])[0]}


def upsert_profile(state: State, call: Call) -> Answer:
    profile = edited(state, parse_edit(call.body(MOST_BYTES).get("data"), "/data"))
    status = 200 if profile.number in state.profiles else 201
    return status, {"data": show(call, [state.save(call.origin, profile)])[0]}


def update_profile(state: State, call: Call) -> Answer:
    edit = parse_edit(call.body(MOST_BYTES).get("data"), "/data")
    if edit.id != call.path["id"]:
        raise Refusal("The id in the body must match the id in the path.", pointer="/data/id")
    return 200, {"data": show(call, [state.save(call.origin, edited(state, edit))])[0]}


def request_deletion(state: State, call: Call) -> Answer:
    job = resource_at(call.body().get("data"), "/data", "data-privacy-deletion-job", ("profile",))
    at = "/data/attributes/profile"
    holder = object_at(job["attributes"].get("profile"), at, ("data",))
    data = resource_at(holder.get("data"), f"{at}/data", "profile")
    given = _filled({"id": data.get("id")} | (data.get("attributes") or {}))
    if len(given) != 1:
        raise Refusal("Exactly one identifier is required.", pointer=f"{at}/data")
    state.faults.schedule(
        state.config.deletion_seconds, lambda: _delete(state, call.origin, *given.popitem())
    )
    return 202, None


def _delete(state: State, origin: Origin, identifier: str, value: str) -> None:
    if profile := state.find(identifier, value):
        state.delete(origin, profile)

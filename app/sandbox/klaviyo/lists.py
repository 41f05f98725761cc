"""Lists and their members. Joining or leaving one changes no consent."""

from collections.abc import Sequence

from app.sandbox.klaviyo.profiles import MATCHES, RANGES, select, show
from app.sandbox.klaviyo.state import MailingList, Profile, State, left
from app.sandbox.klaviyo.wire import Call, Refusal, resource_at, rows_at, stamp
from app.sandbox.wire import Answer, Json

_MEMBER_FILTERS = {"email": MATCHES, "phone_number": MATCHES, "joined_group_at": RANGES}


def _show(call: Call, found: MailingList) -> Json:
    attributes = {
        "name": found.name,
        "created": stamp(found.created),
        "updated": stamp(found.created),
        "opt_in_process": "double_opt_in" if found.double_opt_in else "single_opt_in",
    }
    return {"type": "list", "id": found.id, "attributes": attributes, "links": call.link(f"lists/{found.id}")}


def read_lists(state: State, call: Call) -> Answer:
    found = list(state.lists.values())
    for condition in call.conditions({"id": MATCHES, "name": MATCHES}):
        found = [item for item in found if getattr(item, condition.field) in condition.values]
    page, links = call.page(found, lambda item: item.number, most=10)
    return 200, {"data": [_show(call, item) for item in page], "links": links}


def read_list(state: State, call: Call) -> Answer:
    return 200, {"data": _show(call, state.known_list(call.path["id"]))}


def _members(state: State, call: Call) -> tuple[list[Profile], Json]:
    list_id = state.known_list(call.path["id"]).id
    numbers, links = call.page(select(state, call.conditions(_MEMBER_FILTERS), list_id), int)
    return [state.profiles[number] for number in numbers], links


def read_members(state: State, call: Call) -> Answer:
    members, links = _members(state, call)
    return 200, {"data": show(call, members, call.path["id"]), "links": links}


def read_member_ids(state: State, call: Call) -> Answer:
    members, links = _members(state, call)
    return 200, {"data": [{"type": "profile", "id": member.id} for member in members], "links": links}


def _named(state: State, call: Call) -> Sequence[Profile]:
    """One unknown id refuses them all."""
    state.known_list(call.path["id"])
    named = {}
    for pointer, row in rows_at(call.body(), "", 1000):
        profile = state.find("id", str(resource_at(row, pointer, "profile").get("id")))
        if profile is None:
            raise Refusal(f"A profile with id {row.get('id')} does not exist.", pointer=f"{pointer}/id")
        named[profile.id] = profile
    return list(named.values())


def add_members(state: State, call: Call) -> Answer:
    for profile in _named(state, call):
        state.save(call.origin, state.joined(profile, call.path["id"], starts_flow=True))
    return 204, None


def remove_members(state: State, call: Call) -> Answer:
    for profile in _named(state, call):
        state.save(call.origin, left(profile, call.path["id"]))
    return 204, None

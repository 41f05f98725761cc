"""Routes for folders, lists and their members."""

from app.sandbox.brevo.state import Process, State
from app.sandbox.brevo.store import Contact, Selection
from app.sandbox.brevo.wire import Call, Refusal, array, iso, not_found, required
from app.sandbox.brevo.writing import Change, write
from app.sandbox.wire import Answer, Json, Origin

MAX_LISTS = MAX_FOLDERS = 300
# Brevo no longer fills these in.
TOTALS = {"totalBlacklisted": 0, "totalSubscribers": 0, "uniqueSubscribers": 0}


def known_lists(state: State, list_ids: list[int]) -> tuple[int, ...]:
    if any(list_id not in state.lists for list_id in list_ids):
        raise not_found("List ID")
    return tuple(list_ids)


def _list(state: State, call: Call) -> Json:
    return state.lists[known_lists(state, [call.id("listId")])[0]]


def _folder(state: State, folder_id: int) -> Json:
    if folder_id not in state.folders:
        raise not_found("Folder ID")
    return state.folders[folder_id]


def _listing(call: Call, name: str, items: list[Json]) -> Answer:
    if not items:
        # The contract makes both fields optional.
        return 200, {}
    return 200, {name: [item | TOTALS for item in call.page(10, 50).of(items)], "count": len(items)}


def add_list(state: State, name: str, folder_id: int) -> int:
    _folder(state, folder_id)
    if len(state.lists) >= MAX_LISTS:
        raise Refusal("The account has reached its limit of lists", "out_of_range")
    list_id = next(state.ids)
    state.lists[list_id] = {"id": list_id, "name": name, "folderId": folder_id, "createdAt": iso(state.now())}
    return list_id


def empty_list(state: State, origin: Origin, list_id: int) -> None:
    change, now = Change(unlink=(list_id,)), state.now()
    for contact in state.contacts.select(Selection(frozenset([list_id]))):
        write(state, origin, contact, change, now)


def drop_list(state: State, origin: Origin, list_id: int) -> None:
    known_lists(state, [list_id])
    empty_list(state, origin, list_id)
    del state.lists[list_id]


def browse_folders(state: State, call: Call) -> Answer:
    return _listing(call, "folders", list(state.folders.values()))


def create_folder(state: State, call: Call) -> Answer:
    if len(state.folders) >= MAX_FOLDERS:
        raise Refusal("The account has reached its limit of folders", "out_of_range")
    name, folder_id = required(call.body, "name", str), next(state.ids)
    state.folders[folder_id] = {"id": folder_id, "name": name}
    return 201, {"id": folder_id}


def read_folder(state: State, call: Call) -> Answer:
    return 200, _folder(state, call.id("folderId")) | TOTALS


def _lists_in(state: State, call: Call) -> list[Json]:
    folder = _folder(state, call.id("folderId"))
    return [item for item in state.lists.values() if item["folderId"] == folder["id"]]


def browse_folder(state: State, call: Call) -> Answer:
    return _listing(call, "lists", _lists_in(state, call))


def delete_folder(state: State, call: Call) -> Answer:
    for item in _lists_in(state, call):
        drop_list(state, call.origin, item["id"])
    del state.folders[call.id("folderId")]
    return 204, None


def browse_lists(state: State, call: Call) -> Answer:
    return _listing(call, "lists", list(state.lists.values()))


def create_list(state: State, call: Call) -> Answer:
    return 201, {
        "id": add_list(state, required(call.body, "name", str), required(call.body, "folderId", int))
    }


def read_list(state: State, call: Call) -> Answer:
    return 200, _list(state, call) | TOTALS | {"dynamicList": False}


def delete_list(state: State, call: Call) -> Answer:
    drop_list(state, call.origin, call.id("listId"))
    return 204, None


def _named(state: State, body: Json, field: str) -> list[tuple[object, Contact | None]]:
    if field == "ids":
        return [(i, state.contacts.get(i)) for i in array(body, field, int, 150)]
    values = array(body, field, str, 150)
    if field == "emails":
        return [(email, state.contacts.find("email", email.lower())) for email in values]
    return [(ext_id, state.contacts.find("EXT_ID", ext_id)) for ext_id in values]


def _move(state: State, call: Call, joining: bool, nothing_to_do: str) -> Answer:
    list_id = _list(state, call)["id"]
    fields = [field for field in ("emails", "ids", "extIds") if field in call.body]
    if len(fields) != 1:
        raise Refusal("Pass exactly one of emails, ids and extIds", "missing_parameter")
    change = Change(link=(list_id,)) if joining else Change(unlink=(list_id,))
    success, failure = [], []
    for name, contact in dict(_named(state, call.body, fields[0])).items():
        if contact is None or (list_id in contact.list_ids) == joining:
            failure.append(name)
        else:
            write(state, call.origin, contact, change, state.now())
            success.append(name)
    if not success:
        raise Refusal(nothing_to_do)
    return 201, {"contacts": {"success": success, "failure": failure}}


def add_members(state: State, call: Call) -> Answer:
    return _move(state, call, True, "Contact already in list and/or does not exist")


def remove_members(state: State, call: Call) -> Answer:
    if call.body.get("all") is not True:
        return _move(state, call, False, "Contacts already removed from list and/or does not exist")
    list_id, seconds = _list(state, call)["id"], state.config.import_seconds
    process = Process(next(state.ids), state.now(), state.now() + seconds)
    state.processes[process.id] = process

    def finish() -> None:
        empty_list(state, call.origin, list_id)
        process.outcome = "completed"

    state.faults.schedule(seconds, finish)
    return 201, {"contacts": {"processId": process.id}}


ROUTES = {
    "GET /contacts/folders": browse_folders,
    "POST /contacts/folders": create_folder,
    "GET /contacts/folders/{folderId}": read_folder,
    "DELETE /contacts/folders/{folderId}": delete_folder,
    "GET /contacts/folders/{folderId}/lists": browse_folder,
    "GET /contacts/lists": browse_lists,
    "POST /contacts/lists": create_list,
    "GET /contacts/lists/{listId}": read_list,
    "DELETE /contacts/lists/{listId}": delete_list,
    "POST /contacts/lists/{listId}/contacts/add": add_members,
    "POST /contacts/lists/{listId}/contacts/remove": remove_members,
}

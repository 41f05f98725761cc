"""What a connector is. The engine knows connectors by these names only."""

from app.contract.connector import Account, Connector, Hook, HookRefused, Install, Model, Notice, Options
from app.contract.consent import Contact, Memory, Note, Standing, StoredBlock
from app.contract.destination import (
    DELIVERED,
    IN_DOUBT,
    Destination,
    Former,
    Inspection,
    Op,
    Outcome,
    Shaped,
    ShownRequest,
    Unfit,
    Write,
)
from app.contract.faults import Fault, Halt, Invalid, Retry, Stop, Wait
from app.contract.fields import Field, FieldType, Finding
from app.contract.link import Link, Pace, Quota, State
from app.contract.records import Channel, Consent, Json, Record, to_json
from app.contract.source import Evidence, Page, Source, Unparsed, Witness
from app.contract.store import Store
from app.contract.upload import Upload, UploadOptions

__all__ = [
    "DELIVERED",
    "IN_DOUBT",
    "Account",
    "Channel",
    "Connector",
    "Consent",
    "Contact",
    "Destination",
    "Evidence",
    "Fault",
    "Field",
    "FieldType",
    "Finding",
    "Former",
    "Halt",
    "Hook",
    "HookRefused",
    "Inspection",
    "Install",
    "Invalid",
    "Json",
    "Link",
    "Memory",
    "Model",
    "Note",
    "Notice",
    "Op",
    "Options",
    "Outcome",
    "Pace",
    "Page",
    "Quota",
    "Record",
    "Retry",
    "Shaped",
    "ShownRequest",
    "Source",
    "Standing",
    "State",
    "Stop",
    "Store",
    "StoredBlock",
    "Unfit",
    "Unparsed",
    "Upload",
    "UploadOptions",
    "Wait",
    "Witness",
    "Write",
    "to_json",
]

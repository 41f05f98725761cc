"""Every table. Importing this package fills `SQLModel.metadata`."""

from app.db.tables.access import ApiKey as ApiKey
from app.db.tables.access import AuditEntry as AuditEntry
from app.db.tables.ledger import LedgerRow as LedgerRow
from app.db.tables.ledger import Recheck as Recheck
from app.db.tables.ledger import Reservation as Reservation
from app.db.tables.ledger import Sighting as Sighting
from app.db.tables.runs import Bucket as Bucket
from app.db.tables.runs import Cursor as Cursor
from app.db.tables.runs import Heartbeat as Heartbeat
from app.db.tables.runs import Run as Run
from app.db.tables.syncs import Preview as Preview
from app.db.tables.syncs import Sync as Sync
from app.db.tables.syncs import Version as Version
from app.db.tables.tenants import Connection as Connection
from app.db.tables.tenants import Erasure as Erasure
from app.db.tables.tenants import KeyProof as KeyProof
from app.db.tables.tenants import Workspace as Workspace
from app.db.tables.watch import Alert as Alert
from app.db.tables.watch import Channel as Channel
from app.db.tables.watch import Check as Check
from app.db.tables.watch import Delivery as Delivery

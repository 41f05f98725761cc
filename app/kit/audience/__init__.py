"""Marketing audiences. A vendor subclasses `Audience`, and the policy here decides what it is asked."""

from app.contract import Contact
from app.kit.audience.changes import Block, Change, Unlist, Upsert
from app.kit.audience.chunks import url_sized
from app.kit.audience.destination import Audience
from app.kit.audience.options import AudienceOptions

__all__ = ["Audience", "AudienceOptions", "Block", "Change", "Contact", "Unlist", "Upsert", "url_sized"]

"""What a rule says about consent, the same for every audience."""

from typing import Literal

from pydantic import Field

from app.contract import Json, Options


class AudienceOptions(Options):
    on_withdraw: Literal["block", "unlist"] = Field(
        "block", description="Block someone who says no, or only take them off the list."
    )
    resubscribe: Literal["never", "on_new_consent"] = Field(
        "never", description="Whether new consent lifts a block that Syncward did not make."
    )

    def place(self) -> Json:
        return self.model_dump(mode="json", exclude=set(AudienceOptions.model_fields))

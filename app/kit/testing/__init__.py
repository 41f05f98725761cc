"""The contract suite, for a connector's own tests. Only this folder needs pytest."""

import pytest

# Before the import below, so that a failed check shows its values.
pytest.register_assert_rewrite("app.kit.testing.suite", "app.kit.testing.rigs")

from app.kit.testing.links import linked  # noqa: E402
from app.kit.testing.rigs import DestinationRig, SourceRig  # noqa: E402
from app.kit.testing.suite import DestinationContract, SourceContract  # noqa: E402

__all__ = ["DestinationContract", "DestinationRig", "SourceContract", "SourceRig", "linked"]

"""The types that a publication pins, so that a field cannot change its meaning under a rule."""

from collections.abc import Collection, Mapping, Sequence

from app.contract import Field

# A guess moves between these with a single cell, such as the first 12.50 among whole numbers.
_SAME_GUESS = ({"integer", "decimal"}, {"date", "datetime"})


def _is_known(field: Field) -> bool:
    return not (field.guessed and field.type == "any")


def _whole(name: str, names: Collection[str]) -> str:
    """The field that a typed part such as `metafields.custom.tier` belongs to."""
    outer = name.partition(".")[0]
    return outer if outer in names else name


def types_to_pin(used: frozenset[str] | None, described: Sequence[Field]) -> dict[str, str]:
    """`used` is None for a rule that passes on every field."""
    names = {field.name for field in described}
    return {
        field.name: field.type
        for field in described
        if _is_known(field) and (used is None or _whole(field.name, names) in used)
    }


def retyped(pinned: Mapping[str, str] | None, described: Sequence[Field]) -> dict[str, str]:
    """A message for each pinned field that has another type now. The source reports a missing one."""
    changed, names = {}, {field.name for field in described}
    for field in filter(_is_known, described):
        before = (pinned or {}).get(field.name, field.type)
        if before != field.type and not (field.guessed and {before, field.type} in _SAME_GUESS):
            changed[_whole(field.name, names)] = (
                f"The type of `{field.name}` has changed from {before} to {field.type} since the rule was "
                "published, so the rule may now mean something else. Change it back, or preview the rule "
                "and publish it again."
            )
    return changed

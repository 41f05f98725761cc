"""A rule's mapping, for an audience whose own fields have fixed names."""

from collections.abc import Collection, Mapping, Sequence

from app.contract import Field, Invalid


def spell_mapping(
    mapping: Mapping[str, str] | None, fields: Sequence[Field], own: Collection[str], defaults: Sequence[str]
) -> dict[str, str]:
    """The mapping with the vendor's `own` names in lower case. None maps those `defaults` that exist."""
    if mapping is None:
        offered = {field.name for field in fields} or {"email"}
        mapping = {name: name for name in defaults if name in offered}
    spelt: dict[str, str] = {}
    for given, expression in mapping.items():
        name = given.strip().lower() if given.strip().lower() in own else given.strip()
        if name in spelt:
            raise Invalid(
                "invalid_rule", f"{name} is mapped twice. Remove one.", field=f"rule.mapping.{given}"
            )
        spelt[name] = expression
    if "email" not in spelt:
        message = 'A contact needs an address. Add "email" to the mapping, with the field that holds it.'
        raise Invalid("invalid_rule", message, field="rule.mapping.email")
    return spelt

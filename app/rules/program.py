"""A rule's expressions, compiled once and applied to each record."""

from typing import Any

from app.contract import Channel, Consent, Record
from app.rules.consent import gate
from app.rules.expressions import Expression, compile_expression
from app.rules.rule import Rule
from app.rules.values import Scope

_CHANNELS = {"consent": Channel.EMAIL, "sms_consent": Channel.SMS}


class Program:
    """Each method raises `ExpressionError` for a record that an expression cannot handle.

    With `has_consent` (see `Source`), a record that comes without the source's proof is granted nothing.
    """

    def __init__(self, rule: Rule, *, has_consent: bool = False) -> None:
        mapping = rule.mapping or {}
        sources = {"filter": rule.filter, "consent": rule.consent, "sms_consent": rule.sms_consent}
        sources |= {f"mapping.{name}": source for name, source in mapping.items()}
        compiled = {path: compile_expression(text) for path, text in sources.items() if text is not None}

        self.uses = {path: expression.names for path, expression in compiled.items()}
        self.parts = {path: expression.parts for path, expression in compiled.items()}
        self.fields = None if rule.mapping is None else frozenset[str]().union(*self.uses.values())
        self._has_consent = has_consent
        self._filter = compiled.get("filter")
        self._conditions = [(_CHANNELS[path], path, compiled[path]) for path in _CHANNELS if path in compiled]
        self._mapped = [(name, f"mapping.{name}", compiled[f"mapping.{name}"]) for name in mapping]
        self._copied: list[tuple[str, str]] = []
        self._computed: list[tuple[str, str, Expression]] = []
        for name, path, expression in self._mapped:
            if expression.bare is None:
                self._computed.append((name, path, expression))
            else:
                self._copied.append((name, expression.bare))
        # A mapping that only keeps fields under their own names has nothing to do to a record of just those.
        self._kept = set(mapping) if all(name == e.bare for name, _, e in self._mapped) else None

    def passes(self, fields: dict[str, Any]) -> bool:
        return self._filter is None or bool(self._filter.evaluate("filter", Scope(fields)))

    def consent(self, record: Record) -> Consent | None:
        """None where neither the source nor the rule says anything."""
        if not self._conditions:
            return record.consent
        return gate(record, self._conditions, has_consent=self._has_consent)

    def map(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not self._mapped or fields.keys() == self._kept:
            return fields
        try:
            data = {name: fields[source] for name, source in self._copied}
            computed = self._computed
        except KeyError:
            data, computed = {}, self._mapped  # evaluating names the missing field
        if computed:
            scope = Scope(fields)
            for name, path, expression in computed:
                data[name] = expression.evaluate(path, scope)
        return data

"""A rule's expressions, compiled once and applied to each record."""

from collections import Counter
from dataclasses import replace
from datetime import date
from typing import Any

from app.contract import Channel, Consent, Record
from app.contract.fields import Cells
from app.rules.compiler import weighed
from app.rules.consent import answer, combined, given_at
from app.rules.expressions import Expression, ExpressionError, compile_expression
from app.rules.rule import Rule
from app.rules.values import Cell, Scope

_CHANNELS = {"consent": Channel.EMAIL, "sms_consent": Channel.SMS}
# Further copies of one field spend fuel, or 500 copies of a large one would make a payload of gigabytes.
_FREE_COPIES = 3


def _compile(path: str, text: str) -> Expression:
    is_consent = path in _CHANNELS
    return compile_expression(text, condition=is_consent or path == "filter", three_valued=is_consent)


class Program:
    """`passes` and `map` raise `ExpressionError` for a record that an expression cannot handle.

    With `has_consent` (see `Source`), a record that comes without the source's proof is granted nothing.
    `today` is the day in UTC that `days_ago` and `days_since` count from.
    """

    def __init__(self, rule: Rule, *, has_consent: bool = False, today: date | None = None) -> None:
        mapping = rule.mapping or {}
        sources = {"filter": rule.filter, "consent": rule.consent, "sms_consent": rule.sms_consent}
        sources["consent_at"] = rule.consent_at
        sources |= {f"mapping.{name}": source for name, source in mapping.items()}
        compiled = {path: _compile(path, text) for path, text in sources.items() if text is not None}

        self.expressions = compiled
        self.today = today
        self.uses_today = any(expression.uses_today for expression in compiled.values())
        self.uses = {path: expression.names for path, expression in compiled.items()}
        self.parts = {path: expression.parts for path, expression in compiled.items()}
        self.fields = None if rule.mapping is None else frozenset[str]().union(*self.uses.values())
        self._has_consent = has_consent
        self._filter = compiled.get("filter")
        self._conditions = [(_CHANNELS[path], path, compiled[path]) for path in _CHANNELS if path in compiled]
        self._consent_at = compiled.get("consent_at")
        address_path = next((path for path in compiled if path.lower() == "mapping.email"), "")
        self._address = compiled.get(address_path)
        self.consent_fields = {channel: expression.names for channel, _, expression in self._conditions}
        # What a run needs that carries only opt-outs. None is every field.
        self.opt_out_fields = None
        if rule.mapping is not None:
            self.opt_out_fields = self.uses.get(address_path, frozenset()).union(
                *self.consent_fields.values()
            )
        self._mapped = [(name, f"mapping.{name}", compiled[f"mapping.{name}"]) for name in mapping]
        self._copied: list[tuple[str, str]] = []
        self._computed: list[tuple[str, str, Expression]] = []
        copies: Counter[str | None] = Counter()
        for name, path, expression in self._mapped:
            copies[expression.bare] += 1
            if expression.bare is None:
                self._computed.append((name, path, expression))
            else:
                self._copied.append((name, expression.bare))
                if copies[expression.bare] > _FREE_COPIES:
                    self._computed.append(
                        (name, path, replace(expression, evaluator=weighed(expression.evaluator)))
                    )
        # A mapping that only keeps fields under their own names has nothing to do to a record of just those.
        self._kept = set(mapping) if all(name == e.bare for name, _, e in self._mapped) else None
        # Nothing is evaluated and no field is repeated, so a record costs no more than its size.
        repeats = max(copies.values(), default=1) > 1
        self.only_copies = not (self._filter or self._conditions or self._computed or repeats)

    def passes(self, fields: dict[str, Any]) -> bool:
        return self._filter is None or bool(self._filter.evaluate("filter", Scope(fields, self.today)))

    def consent(self, record: Record) -> Consent | None:
        """None where neither the source nor the rule says anything. It never raises: a failure is unknown."""
        at = given_at(self._consent_at, Scope(record.fields, self.today)) if self._consent_at else None
        if not self._conditions and (at is None or record.consent is None):
            return record.consent
        own = record.consent or (Consent() if self._has_consent else None)
        rows = [Scope(record.fields, self.today)]
        for fields in record.rivals:
            rows.append(Scope(fields, self.today))
        answers = [
            (channel, answer(path, expression, rows)) for channel, path, expression in self._conditions
        ]
        return combined(own, tuple(answers), at)

    def consent_error(self, record: Record) -> str | None:
        """Why a consent expression fails for the record. It holds none of the record's values."""
        try:
            for _, path, expression in self._conditions:
                expression.evaluate(path, Scope(record.fields, self.today))
        except ExpressionError as error:
            return str(error)
        return None

    def address(self, fields: dict[str, Any]) -> Any:
        """The mapped `email` alone, or None if its expression fails."""
        if self._address is None:
            return fields.get("email")
        try:
            return self._address.evaluate("mapping.email", Scope(fields, self.today))
        except ExpressionError:
            return None

    def mapped_without(self, fields: tuple[str, ...]) -> tuple[str, ...]:
        """The mapped names whose expressions read none of these fields."""
        return tuple(name for name, _, expression in self._mapped if expression.names.isdisjoint(fields))

    def map(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not self._mapped or fields.keys() == self._kept:
            return fields
        try:
            data = {name: fields[source] for name, source in self._copied}
            computed = self._computed
        except KeyError:
            data, computed = {}, self._mapped  # evaluating names the missing field
        if computed:
            scope = Scope(fields, self.today)
            for name, path, expression in computed:
                data[name] = expression.result(path, scope)
        return self._with_typed(data, fields) if type(fields) is Cells and fields.typed else data

    def _with_typed(self, data: dict[str, Any], fields: Cells) -> Cells:
        """A field that is only passed on keeps what was typed, for a destination that wants text."""
        cells = Cells(data)
        for name, source in self._copied:
            if source in fields.typed and source not in fields.rewritten:
                cells.typed[name] = fields.typed[source]
        for name, _, _ in self._computed:
            if type(cell := data[name]) is Cell:
                cells[name], cells.typed[name] = cell.value, cell.typed
        return cells

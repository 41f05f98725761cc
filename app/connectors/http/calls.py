"""One of a rule's two calls, the write or the delete: the request that it makes, and what its reply means."""

from collections.abc import Sequence

from app.connectors.http.batches import MAX_REQUEST_BYTES, TOO_LARGE
from app.connectors.http.endpoint import connection_fault, request_for
from app.connectors.http.options import DeleteCall, WriteCall
from app.connectors.http.paths import compile_path
from app.connectors.http.replies import says_failed
from app.contract import DELIVERED, Json, Outcome, Stop, Unfit, Write, to_json
from app.kit.http import Reply, Request
from app.kit.http.replies import too_many_values
from app.rules.expressions import ExpressionError, compile_expression
from app.rules.values import Scope

# The request's records are at fault, and nothing was applied.
_REFUSED = (400, 409, 412, 413, 422)
_NOT_THERE = (404, 410)
_FALSE_TEXTS = ("false", "0", "no")
_MAX_PARSED_BYTES = 8 * 1024 * 1024


class Call:
    def __init__(self, options: WriteCall | DeleteCall, success: str | None, content_type: str) -> None:
        self.deletes = isinstance(options, DeleteCall)
        self.name = "delete" if self.deletes else "request"
        self.path = compile_path(options.path)
        self.batched = options.batched
        self.body = compile_expression(options.body) if options.body else None
        self._method = options.method
        self._success = compile_expression(success) if success else None
        self._headers = {"Content-Type": content_type} if self.body else {}

    def request(self, path: str, writes: Sequence[Write]) -> Request:
        """Raises `Unfit` where no body can be made of these writes."""
        return request_for(writes, self._method, path, self.content(writes), self._headers)

    def content(self, writes: Sequence[Write]) -> bytes | None:
        if self.body is None:
            return None
        records = [
            {"id": w.id, "key": w.key, "version": w.version, "data": None if self.deletes else w.data}
            for w in writes
        ]
        scope = Scope({"records": records} if self.batched else records[0])
        try:
            content = to_json(self.body.evaluate(f"destination.{self.name}.body", scope))
        except ExpressionError as error:
            raise Unfit(str(error)) from None
        except TypeError:
            raise Unfit("It holds a value that cannot be written as JSON.") from None
        if len(content) > MAX_REQUEST_BYTES:
            raise Unfit(TOO_LARGE.reason)
        return content

    def outcome(self, reply: Reply) -> Outcome | None:
        """What became of the call's records. None if it was refused whole, so that a part may be taken."""
        if reply.ok:
            return self._judged(reply)
        # The status is about the record only where the path is. Otherwise the path itself is wrong.
        not_there = reply.status in _NOT_THERE and bool(self.path.placeholders) and not self.batched
        if not_there and self.deletes:
            return DELIVERED
        if reply.status in (*_REFUSED, *_NOT_THERE) and self._accepts(reply):
            return DELIVERED
        if not_there or reply.status in _REFUSED:
            return None
        raise connection_fault(reply, f"Check the connection's URL, and the rule's {self.name} call.")

    def _accepts(self, refusal: Reply) -> bool:
        """Only an expression that looks at the status can make a success of a 4xx."""
        success = self._success
        return success is not None and "status" in success.names and self._judged(refusal) is DELIVERED

    def _judged(self, reply: Reply) -> Outcome:
        success, content = self._success, reply.response.content
        if success is None:
            if says_failed(reply):
                return reply.message.rejection("The endpoint's reply reports a failure")
            return DELIVERED
        fields: dict[str, Json] = {"status": reply.status}
        if "reply" in success.names:
            if self.deletes and reply.ok and not content:
                return DELIVERED
            if len(content) > _MAX_PARSED_BYTES or too_many_values(content):
                message = "The endpoint's reply is too large for `success` to read. Lower `batch_size`."
                raise Stop("destination_unavailable", message)
            fields["reply"] = reply.json
        try:
            verdict = success.evaluate("destination.success", Scope(fields))
        except ExpressionError as error:
            return Outcome("rejected", str(error))
        if verdict and not (isinstance(verdict, str) and verdict.lower() in _FALSE_TEXTS):
            return DELIVERED
        return reply.message.rejection("The endpoint's reply does not pass `success`")

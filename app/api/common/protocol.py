"""A request that is not valid HTTP never reaches the application, and gets a problem document too."""

from uuid import uuid4

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.api.common.problems import MEDIA_TYPE, ProblemDocument

_HEAD = "HTTP/1.1 400 Bad Request\r\ncontent-type: {}\r\ncontent-length: {}\r\nx-request-id: {}\r\n"


class HttpProtocol(HttpToolsProtocol):
    def send_400_response(self, msg: str) -> None:
        problem = ProblemDocument(
            title="Bad Request",
            status=400,
            code="bad_request",
            detail="The request is not valid HTTP, or its URL is over 65,535 bytes. Nothing was changed.",
            errors=[],
            request_id=str(uuid4()),
        )
        body = problem.model_dump_json().encode()
        head = _HEAD.format(MEDIA_TYPE, len(body), problem.request_id) + "connection: close\r\n\r\n"
        self.transport.write(head.encode() + body)
        self.transport.close()

"""Checks against Klaviyo's OpenAPI file."""

import json
import re
from functools import cache
from pathlib import Path

import pytest

from tests.support.openapi import FOLDER, check, check_names, plain, typed

MEDIA_TYPE = "application/vnd.api+json"


@cache
def _root():
    if not FOLDER:
        pytest.skip("SYNCWARD_VENDOR_SPECS is not set")
    return json.loads((Path(FOLDER) / "klaviyo-openapi.json").read_bytes())


@cache
def _operation(template, method):
    return plain(_root()["paths"][template][method], _root())


def operation(method, path):
    """`path` is below /api."""
    for template in sorted(_root()["paths"], key=lambda template: template.count("{")):
        matches = re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), f"/api{path}")
        if matches and method.lower() in _root()["paths"][template]:
            return _operation(template, method.lower())
    raise AssertionError(f"Klaviyo has no {method} {path}")


def _check_filter(text, described, where):
    """The file lists the allowed fields and operators only in prose."""
    allowed = {
        name: re.findall("`(.+?)`", rest) for name, rest in re.findall(r"`([\w.]+)`: ([^<]+)", described)
    }
    conditions = re.findall(r"([a-z-]+)\(([\w.]+),", re.sub(r'"(?:[^"\\]|\\.)*"', "", text))
    assert conditions, f"{where}: the filter has no condition"
    for operator, name in conditions:
        assert operator in allowed.get(name, ()), f"{where}: no filter {operator}({name})"


def validate_request(method, path, query=None, body=None):
    """Raise AssertionError unless the contract allows the request."""
    found, where = operation(method, path), f"{method} {path}"
    parameters = {item["name"]: item for item in found["parameters"] if item["in"] == "query"}
    for name, text in (query or {}).items():
        assert name in parameters, f"{where}: unknown parameter {name}"
        schema = parameters[name]["schema"]
        check(typed(text.split(",") if schema["type"] == "array" else [text], schema), schema, where)
        if name == "filter":
            _check_filter(text, parameters[name]["description"], where)
    if "requestBody" in found:
        schema = found["requestBody"]["content"][MEDIA_TYPE]["schema"]
        check(body, schema, where)
        check_names(body, schema, where)
    else:
        assert not body, f"{where} takes no body"


def validate_requests(account):
    """Check all that a sandbox account got since `configure(record_requests=True)`."""
    for request in account.requests():
        assert request["revision"] == _root()["info"]["version"]
        validate_request(request["method"], request["path"], request["query"], request["body"])


def validate_response(method, path, status, body):
    responses = operation(method, path)["responses"]
    response = responses.get(str(status)) or responses.get(f"{status // 100}XX")
    assert response, f"{method} {path} never answers {status}"
    if "content" not in response:
        assert body is None
        return
    # Real replies have null where the file has only a string.
    if "links" in body:
        body = body | {"links": {name: link for name, link in body["links"].items() if link}}
    check(body, response["content"][MEDIA_TYPE]["schema"], f"{status} of {method} {path}")

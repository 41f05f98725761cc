"""Checks against Brevo's OpenAPI file, corrected where the newer official SDK contradicts it."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml

from tests.support.openapi import FOLDER, check, check_names, plain, typed

STRING, NUMBER = {"type": "string"}, {"type": "number"}


def _schema(holder):
    return (holder.get("content") or {}).get("application/json", {}).get("schema")


def _correct(paths):
    def body(path):
        return _schema(paths[path]["post"]["requestBody"])

    def answer(path, method, status):
        return _schema(paths[path][method]["responses"][status])

    ids = {"type": "array", "items": {"type": "integer"}, "maxItems": 20}
    paths["/contacts"]["get"]["parameters"].append({"name": "ids", "in": "query", "schema": ids})
    for order in (body("/orders/status"), body("/orders/status/batch")["properties"]["orders"]["items"]):
        line = order["properties"]["products"]["items"]
        line["properties"] |= {"quantity": {"type": "integer"}, "quantityFloat": NUMBER}
        line["required"] = ["productId", "price"]
        line["oneOf"] = [{"required": ["quantity"]}, {"required": ["quantityFloat"]}]
    for product in (body("/products"), body("/products/batch")["properties"]["products"]["items"]):
        product["properties"] |= {"brand": STRING, "description": STRING, "alternativePrice": NUMBER}
    for category in (body("/categories"), body("/categories/batch")["properties"]["categories"]["items"]):
        category["properties"]["id"] = STRING
    listed = answer("/processes", "get", "200")["properties"]["processes"]["items"]
    for process in (listed, answer("/processes/{processId}", "get", "200")):
        process["properties"]["status"]["enum"].append("in_process")
        reports = process["properties"]["info"]["properties"]["import"]["properties"]
        reports |= {name: {"type": ["string", "null"]} for name in reports}
    answer("/orders/status/batch", "post", "202").pop("required")
    answer("/products", "post", "201")["properties"]["id"] = STRING
    # As the file has them, these oneOf branches overlap, so that nothing matches exactly one.
    for verb in ("add", "remove"):
        for branch in body(f"/contacts/lists/{{listId}}/contacts/{verb}")["oneOf"]:
            branch["required"] = list(branch["properties"])
        outcome = answer(f"/contacts/lists/{{listId}}/contacts/{verb}", "post", "201")["properties"][
            "contacts"
        ]
        for name in ("success", "failure"):
            outcome["properties"][name]["anyOf"] = outcome["properties"][name].pop("oneOf")


@cache
def _paths():
    if not FOLDER:
        pytest.skip("SYNCWARD_VENDOR_SPECS is not set")
    text = (Path(FOLDER) / "brevo-openapi.yaml").read_text(encoding="utf-8")
    root = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    used = ("account", "contacts", "processes", "orders", "products", "categories", "ecommerce")
    paths = {path: plain(item, root) for path, item in root["paths"].items() if path.split("/")[1] in used}
    _correct(paths)
    account = _schema(paths["/account"]["get"]["responses"]["200"])
    account["allOf"][0]["allOf"][1].pop("required")
    return paths


def _operation(method, path):
    path = re.sub(r"^(/brevo)?/v3", "", path)
    for template in sorted(_paths(), key=lambda template: template.count("{")):
        match = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)
        if match and method.lower() in _paths()[template]:
            return _paths()[template][method.lower()], match.groupdict()
    raise AssertionError(f"Brevo has no {method} {path}")


def validate_request(method, path, query=None, body=None):
    """Raise AssertionError unless the contract allows the request. A query value may be a list."""
    operation, in_path = _operation(method, path)
    where = f"{method} {path}"
    parameters = {parameter["name"]: parameter for parameter in operation.get("parameters", [])}
    given = {name: unquote(value) for name, value in in_path.items()} | dict(query or {})
    for name, value in given.items():
        assert name in parameters, f"{where}: unknown parameter {name}"
        schema = parameters[name]["schema"]
        texts = [str(item) for item in (value if isinstance(value, list) else [value])]
        check(typed(texts, schema), schema, f"{where} {name}")
    for name, parameter in parameters.items():
        assert name in given or not parameter.get("required"), f"{where}: {name} is missing"
    schema = _schema(operation.get("requestBody", {}))
    if schema is None:
        assert not body, f"{where} takes no body"
    else:
        check(body, schema, where)
        check_names(body, schema, where)


def validate_requests(account):
    """Check all that a sandbox account got since `configure(record_requests=True)`."""
    requests = account.requests()
    assert requests, "The account recorded no requests"
    for request in requests:
        validate_request(request["method"], request["path"], request["query"], request["body"])


def validate_response(method, path, status, body):
    responses = _operation(method, path)[0]["responses"]
    assert str(status) in responses, f"{method} {path} never answers {status}"
    if schema := _schema(responses[str(status)]):
        check(body, schema, f"{status} of {method} {path}")

"""Checks against Brevo's OpenAPI file, corrected where the newer official SDK contradicts it."""

import os
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from jsonschema import Draft4Validator, FormatChecker

FOLDER = os.environ.get("SYNCWARD_VENDOR_SPECS")
needs_spec = pytest.mark.skipif(not FOLDER, reason="SYNCWARD_VENDOR_SPECS is not set")
STRING, NUMBER = {"type": "string"}, {"type": "number"}


def _plain(node, root):
    """Inline references and turn `nullable` into JSON Schema."""
    if isinstance(node, list):
        return [_plain(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        target = root
        for part in node["$ref"].split("/")[1:]:
            target = target[part]
        return _plain(target, root)
    plain = {str(key): _plain(value, root) for key, value in node.items()}
    if plain.get("nullable") is True and "type" in plain:
        plain["type"] = [plain["type"], "null"]
    return plain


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
    paths = {path: _plain(item, root) for path, item in root["paths"].items() if path.split("/")[1] in used}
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


def _check(value, schema, where):
    errors = Draft4Validator(schema, format_checker=FormatChecker(["email"])).iter_errors(value)
    problems = [f"{error.json_path}: {error.message[:200]}" for error in errors]
    assert not problems, f"{where}: {problems[:5]}"


def _check_names(value, schema, where):
    """The file allows any extra field, which would let a misspelt one pass."""
    if isinstance(value, list):
        for item in value:
            _check_names(item, schema.get("items", {}), where)
    elif isinstance(value, dict):
        known = {}
        for part in (schema, *schema.get("allOf", []), *schema.get("oneOf", [])):
            known |= part.get("properties", {})
        for name, item in value.items() if known else ():
            assert name in known, f"{where}: unknown field {name}"
            _check_names(item, known[name], where)


def _typed(texts, schema):
    if schema.get("type") == "array":
        return [_typed([text], schema["items"]) for text in texts]
    (text,) = texts
    if schema.get("type") in ("integer", "number") and re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    return text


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
        _check(_typed(texts, schema), schema, f"{where} {name}")
    for name, parameter in parameters.items():
        assert name in given or not parameter.get("required"), f"{where}: {name} is missing"
    schema = _schema(operation.get("requestBody", {}))
    if schema is None:
        assert not body, f"{where} takes no body"
    else:
        _check(body, schema, where)
        _check_names(body, schema, where)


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
        _check(body, schema, f"{status} of {method} {path}")

"""Checks of JSON against a vendor's OpenAPI file."""

import os
import re

import pytest
from jsonschema import Draft4Validator, FormatChecker

FOLDER = os.environ.get("SYNCWARD_VENDOR_SPECS")
needs_spec = pytest.mark.skipif(not FOLDER, reason="SYNCWARD_VENDOR_SPECS is not set")


def plain(node, root):
    """Inline references and turn `nullable` into JSON Schema."""
    if isinstance(node, list):
        return [plain(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        target = root
        for part in node["$ref"].split("/")[1:]:
            target = target[part]
        return plain(target, root)
    made = {str(key): plain(value, root) for key, value in node.items()}
    if made.get("nullable") is True and "type" in made:
        made["type"] = [made["type"], "null"]
    elif made.get("nullable") is True and "oneOf" in made:
        made["oneOf"].append({"type": "null"})
    return made


def check(value, schema, where):
    errors = Draft4Validator(schema, format_checker=FormatChecker(["email"])).iter_errors(value)
    problems = [f"{error.json_path}: {error.message[:200]}" for error in errors]
    assert not problems, f"{where}: {problems[:5]}"


def check_names(value, schema, where):
    """The file allows any extra field, which would let a misspelt one pass."""
    if isinstance(value, list):
        for item in value:
            check_names(item, schema.get("items", {}), where)
    elif isinstance(value, dict):
        known = {}
        for part in (schema, *schema.get("allOf", []), *schema.get("oneOf", [])):
            known |= part.get("properties", {})
        for name, item in value.items() if known else ():
            assert name in known, f"{where}: unknown field {name}"
            check_names(item, known[name], where)


def typed(texts, schema):
    if schema.get("type") == "array":
        return [typed([text], schema["items"]) for text in texts]
    (text,) = texts
    if schema.get("type") in ("integer", "number") and re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    return text

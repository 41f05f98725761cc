from functools import cache
from pathlib import Path

from graphql import GraphQLSchema, build_schema

API_VERSION = "2026-10"
SUPPORTED_VERSIONS = ("2026-04", "2026-07", API_VERSION)


@cache
def schema() -> GraphQLSchema:
    return build_schema(Path(__file__).with_name("schema.graphql").read_text(encoding="utf-8"))

"""The simulated shop speaks the real Admin schema."""

import os
from pathlib import Path

import graphql as gql
import pytest

from app.sandbox.shopify.schema import schema


@pytest.mark.skipif(not os.environ.get("SYNCWARD_VENDOR_SPECS"), reason="needs Shopify's schema")
def test_every_field_argument_and_enum_value_is_in_the_real_schema_and_not_deprecated():
    source = Path(os.environ["SYNCWARD_VENDOR_SPECS"], "shopify-admin-2026-10.graphql").read_text()
    real = {
        node.name.value: node
        for node in gql.parse(source, no_location=True).definitions
        if isinstance(node, gql.TypeDefinitionNode)
    }

    def signature(node):
        default = getattr(node, "default_value", None)
        assert "deprecated" not in [directive.name.value for directive in node.directives or ()]
        return gql.print_ast(node.type), default and gql.print_ast(default)

    def by_name(nodes):
        return {node.name.value: node for node in nodes or ()}

    for name, ours in schema().type_map.items():
        if ours.ast_node is None:
            continue
        assert name in real
        if gql.is_enum_type(ours):
            assert ours.values.keys() <= by_name(real[name].values).keys(), name
        for field_name, field in getattr(ours, "fields", {}).items():
            theirs = by_name(real[name].fields)[field_name]
            assert signature(field.ast_node) == signature(theirs), (name, field_name)
            for argument_name, argument in getattr(field, "args", {}).items():
                assert signature(argument.ast_node) == signature(by_name(theirs.arguments)[argument_name])


def everything(kind, seen=()):
    """A selection of every field, entering each type once on a path."""
    parts = []
    for name, field in kind.fields.items():
        named = gql.get_named_type(field.type)
        if named.name in seen or name == "edges":
            continue
        args = "(first: 2)" if "first" in field.args else ""
        args = '(namespace: "custom", key: "tier")' if name == "metafield" else args
        linked = named.name in ("Customer", "Order", "Product")
        inner = (
            "" if gql.is_leaf_type(named) else "{ id }" if linked else everything(named, (*seen, kind.name))
        )
        parts.append(f"{name}{args} {inner}")
    return "{ " + " ".join(parts) + " }"


def assert_conforms(kind, value):
    if value is None:
        assert not gql.is_non_null_type(kind)
    elif gql.is_list_type(kind := gql.get_nullable_type(kind)):
        for item in value:
            assert_conforms(kind.of_type, item)
    elif gql.is_enum_type(kind):
        assert value in kind.values
    elif gql.is_scalar_type(kind):
        assert type(value) is {"Int": int, "Boolean": bool}.get(kind.name, str), (kind.name, value)
    else:
        for name, inner in value.items():
            assert_conforms(kind.fields[name].type, inner)


async def test_every_field_answers_with_a_value_of_its_type(admin):
    shop, extra = admin.shop, {"metafields": {"custom.tier": "gold"}}
    shop.configure(unlimited=True, scopes=["write_customers", "read_orders", "read_products"])
    customer = shop.add_customer(phone="+12025550100", address={"city": "Lyon"}, **extra)
    product = shop.add_product(
        variants=[{"image": "https://acme.example/v.jpg"}], image="https://x.example/p"
    )
    order = shop.add_order(customer=customer, lines=[{"product": product}], discount="1", **extra)
    shop.refund_order(order, amount="2.50")
    roots = schema().query_type.fields
    for root, id in (("customer", customer), ("order", order), ("product", product), ("shop", None)):
        argument = f'(id: "{id}")' if id else ""
        answer = await admin.ask(f"{{ {root}{argument} {everything(gql.get_named_type(roots[root].type))} }}")
        assert "errors" not in answer
        assert answer["data"][root]["id"]
        assert_conforms(roots[root].type, answer["data"][root])


async def test_aliases_fragments_and_directives_shape_the_answer(admin):
    customer, product = admin.shop.add_customer(first_name="Zoë"), admin.shop.add_product(title="Mug")
    answer = await admin.ask(
        """query($ids: [ID!]!, $no: Boolean!) { found: nodes(ids: $ids) {
             __typename ...Person ... on Product { title id @skip(if: true) } } }
           fragment Person on Customer { name: firstName note @include(if: $no) }""",
        ids=[customer, "gid://shopify/Customer/1", product],
        no=False,
    )
    expected = [{"__typename": "Customer", "name": "Zoë"}, None, {"__typename": "Product", "title": "Mug"}]
    assert answer["data"] == {"found": expected}


@pytest.mark.parametrize(
    "query",
    [
        "{ customers(first: 1) { nodes { acceptsMarketing } } }",
        "{ customers(first: 251) { nodes { id } } }",
        "{ customers { nodes { id } } }",
        '{ customers(first: 1, after: "nonsense") { nodes { id } } }',
        '{ customer(id: "12") { id } }',
        "query($id: ID!) { customer(id: $id) { id } }",
        "mutation { customerDelete { id } }",
        "{ shop {",
    ],
)
async def test_a_bad_query_gets_errors_and_no_data(admin, query):
    answer = await admin.ask(query)
    assert answer["errors"]
    assert answer.get("data") is None

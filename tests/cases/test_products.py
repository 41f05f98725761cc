import pytest

from tests.support.scenes import short, succeeds, succeeds_if_approved, written


def offered(stack):
    return {item["id"]: item for item in stack.brevo.products() if not item["isDeleted"]}


def on_sale(stack):
    active = [product for product in stack.shop.products() if product["status"] == "ACTIVE"]
    return {short(item["id"]) for product in active for item in (product, *product["variants"])}


@pytest.mark.parametrize("count", [1, 22], ids=["singly", "batched"])
async def test_brevo_offers_what_the_shop_sells_through_a_products_whole_life(stack, count):
    shop = stack.shop
    stack.brevo.activate_ecommerce("USD")
    variants = [{"title": "S", "price": "19.99"}, {"title": "M", "price": "21.50"}]
    products = [shop.add_product(variants, title="Shirt") for _ in range(count)]
    shop.add_product(status="DRAFT")
    sync = await stack.published("products")
    await succeeds(stack, sync)
    assert len(stack.brevo.products()) == 3 * count
    small = offered(stack)[short(shop.product(products[0])["variants"][0]["id"])]
    assert (small["name"], small["price"], small["parentId"]) == ("Shirt - S", 19.99, short(products[0]))

    for product in products:
        kept = shop.product(product)["variants"][1]["id"]
        shop.update_product(product, variants=[{"id": kept, "title": "M"}, {"title": "L"}])
    await succeeds(stack, sync)
    assert offered(stack).keys() == on_sale(stack)

    for status, expected in (("DRAFT", 0), ("ACTIVE", 3), ("ARCHIVED", 0), ("ACTIVE", 3)):
        for product in products:
            shop.update_product(product, status=status)
        await succeeds_if_approved(stack, sync)
        assert offered(stack).keys() == on_sale(stack) and len(on_sale(stack)) == expected * count

    for product in products:
        shop.delete_product(product)
    assert (await succeeds_if_approved(stack, sync, "sweep"))["counts"]["removed"] == count
    assert offered(stack) == {}
    assert {item["name"] for item in stack.brevo.products()} == {
        "Shirt",
        "Shirt - S",
        "Shirt - M",
        "Shirt - L",
    }
    stack.brevo.clear_records()
    await succeeds(stack, sync, "sweep")
    assert written(stack, "product") == []


async def test_a_product_whose_image_is_too_large_for_brevo_arrives_with_a_smaller_one(stack):
    image = "https://cdn.example.com/poster.png"
    stack.brevo.activate_ecommerce("USD")
    stack.brevo.configure(large_images=[image])
    stack.shop.add_product([{"image": image}], image=image)
    await succeeds(stack, await stack.published("products"))
    assert [p["imageUrl"] for p in stack.brevo.products()] == [
        "https://cdn.example.com/poster_1024x1024.png"
    ] * 2

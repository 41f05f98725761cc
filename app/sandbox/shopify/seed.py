"""Plainly synthetic records in bulk. The same seed gives the same records, and they send no webhooks."""

import random
from collections.abc import Iterator

from app.sandbox.shopify.records import (
    DAY,
    SECOND,
    AbandonedCheckout,
    Customer,
    Line,
    Order,
    Product,
    Variant,
    micros,
)
from app.sandbox.shopify.store import Store, line_of, with_order

# Seeded records stop this long ago, so that an overlapping window does not meet them again.
QUIET = 3_600 * SECOND
FIRST_NAMES = ("Ada", "Ben", "Chloé", "Dev", "Emil", "Fatima", "Gus", "Hana", "Iñigo", "Zoë", "太郎", None)
LAST_NAMES = ("Sample", "Example", "O'Test", "Müster", "Demo", "Placeholder", "Fictif", "見本")
TAGS = ((), (), (), ("vip",), ("newsletter",), ("vip", "wholesale"))
LOCALES = ("en", "en", "en", "fr", "de")
OTHER_STATES = ("NOT_SUBSCRIBED",) * 7 + ("UNSUBSCRIBED",) * 2 + ("PENDING",)
ADDRESSES = (
    None,
    *(
        {"address1": "1 Sample Street", "city": city, "zip": zip, "country": country, "country_code": code}
        for city, zip, country, code in (
            ("Portland", "97201", "United States", "US"),
            ("Lyon", "69001", "France", "FR"),
            ("Köln", "50667", "Germany", "DE"),
        )
    ),
)
GOODS = ("Mug", "Shirt", "Poster", "Notebook", "Candle", "Backpack")
SIZES = ("S", "M", "L", "XL")


class SeededStore(Store):
    def seed_customers(
        self, n: int, subscribed: float = 0.58, seed: int = 0, days: float = 1095, phones: float = 0.3
    ) -> int:
        """Returns how many of them are subscribed to email."""
        rng = random.Random(seed)
        first = len(self._customers.rows) + 1
        consenting = round(n * subscribed)
        states = ["SUBSCRIBED"] * consenting + rng.choices(OTHER_STATES, k=n - consenting)
        rng.shuffle(states)

        def customers() -> Iterator[Customer]:
            for offset, (created, updated) in enumerate(self._times(rng, n, days)):
                serial, state, has_phone = first + offset, states[offset], rng.random() < phones
                texts = has_phone and state == "SUBSCRIBED" and rng.random() < 0.5
                yield Customer(
                    self._next_id(),
                    created,
                    updated,
                    email=f"customer{serial}@{self.handle}.example.com",
                    email_state=state,
                    email_consent_at=None if state == "NOT_SUBSCRIBED" else created,
                    phone=f"+1202{2_000_000 + (self.id + serial) % 8_000_000}" if has_phone else None,
                    sms_state="SUBSCRIBED" if texts else "NEVER_SUBSCRIBED",
                    sms_consent_at=created if texts else None,
                    first_name=rng.choice(FIRST_NAMES),
                    last_name=rng.choice(LAST_NAMES),
                    tags=rng.choice(TAGS),
                    locale=rng.choice(LOCALES),
                    address=rng.choice(ADDRESSES),
                )

        self._customers.load(customers())
        return consenting

    def seed_products(self, n: int, seed: int = 0, days: float = 1095, max_variants: int = 4) -> None:
        rng = random.Random(seed)
        products = []
        for serial, (created, updated) in enumerate(self._times(rng, n, days), len(self._products.rows) + 1):
            id, price, name = self._next_id(), f"{rng.randrange(4, 120)}.99", rng.choice(GOODS)
            variants = [
                Variant(
                    self._next_id(), id, at + 1, SIZES[at % len(SIZES)], price, sku=f"SKU-{serial}-{at + 1}"
                )
                for at in range(rng.randint(1, max_variants))
            ]
            products.append(
                Product(
                    id,
                    created,
                    updated,
                    title=f"{name} {serial}",
                    handle=f"{name.lower()}-{serial}",
                    description=f"A sample {name.lower()}.",
                    product_type=name,
                    image=f"{self.url}/images/{serial}.jpg",
                    variants=variants,
                )
            )
        self._products.load(products)

    def seed_orders(
        self, n: int, seed: int = 0, days: float = 1095, guests: float = 0.1, max_lines: int = 4
    ) -> None:
        """Orders by the shop's customers, and by guests, for the shop's products."""
        rng = random.Random(seed)
        customer_ids, products = list(self._customers.rows), list(self._products.rows.values())
        buyers: dict[int, Customer] = {}
        orders = []
        for created, updated in sorted(self._times(rng, n, days)):
            number, buyer = next(self._order_numbers), None
            if customer_ids and rng.random() >= guests:
                id = rng.choice(customer_ids)
                buyer = buyers.get(id, self._customers.rows[id])
            order = Order(
                self._next_id(),
                created,
                updated,
                processed_at=created,
                number=number,
                currency=self.settings.currency,
                customer=buyer.id if buyer else None,
                email=buyer.email if buyer else f"guest{number}@{self.handle}.example.com",
                lines=[self._random_line(rng, products) for _ in range(rng.randint(1, max_lines))],
                shipping="4.90",
                billing_address=buyer.address if buyer else None,
                shipping_address=buyer.address if buyer else None,
            )
            orders.append(order)
            if buyer:
                buyers[buyer.id] = with_order(buyer, order)
        self._orders.load(orders)
        self._customers.load(buyers.values())

    def seed_checkouts(self, n: int, seed: int = 0, days: float = 60) -> None:
        """Abandoned checkouts by the shop's customers, if it has any."""
        rng = random.Random(seed)
        shoppers, products = list(self._customers.rows), list(self._products.rows.values())
        self._checkouts.load(
            AbandonedCheckout(
                self._next_id(),
                created,
                updated,
                self.settings.currency,
                rng.choice(shoppers) if shoppers else None,
                [self._random_line(rng, products) for _ in range(rng.randint(1, 3))],
            )
            for created, updated in self._times(rng, n, days)
        )

    def _random_line(self, rng: random.Random, products: list[Product]) -> Line:
        if not products:
            return Line(self._next_id(), quantity=rng.randint(1, 3))
        product = rng.choice(products)
        return line_of(self._next_id(), product, rng.choice(product.variants), rng.randint(1, 3))

    def _times(self, rng: random.Random, n: int, days: float) -> Iterator[tuple[int, int]]:
        """When each was created and last changed: half never changed, so recent times are denser."""
        end = micros(self.now()) - QUIET
        for _ in range(n):
            age = int(rng.random() * days * DAY)
            created = end - age
            yield created, created if rng.random() < 0.5 else end - int(rng.random() * age)

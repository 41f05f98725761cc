class Urls:
    """Where a sandbox's systems answer. `url` is set once it is serving."""

    url: str

    @property
    def shopify_url(self) -> str:
        return f"{self.url}/shopify/{{shop}}"

    @property
    def brevo_url(self) -> str:
        return f"{self.url}/brevo/v3"

    @property
    def klaviyo_url(self) -> str:
        return f"{self.url}/klaviyo/api"

    def receiver_url(self, name: str) -> str:
        return f"{self.url}/receiver/{name}"

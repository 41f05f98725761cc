"""A workspace, used through the public API with its own key."""

from dataclasses import dataclass
from typing import Any, Self

from chaos.cluster import Cluster


@dataclass(frozen=True)
class Tenant:
    cluster: Cluster
    path: str
    key: str

    @classmethod
    async def create(cls, cluster: Cluster, name: str) -> Self:
        workspace = await cluster.call("POST", "/v1/workspaces", json={"name": name})
        return cls(cluster, f"/v1/workspaces/{workspace['id']}", workspace["api_key"])

    async def call(self, method: str, path: str, **options: Any) -> Any:
        return await self.cluster.call(method, self.path + path, self.key, **options)

    async def connect(self, kind: str, config: object = None, secret: object = None) -> str:
        body = {"kind": kind, "name": kind, "config": config or {}, "secret": secret or {}}
        return str((await self.call("POST", "/connections", json=body))["id"])

"""The service that fuzzed requests are sent to."""

from typing import Annotated

from pydantic import Field

from actum import action, contract, current_call


@contract("target")
class Target:
    def __init__(self):
        self.regions = []

    @action
    async def route(
        self,
        region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
        sizes: list[float] = [],
        extra: dict[str, int] | None = None,
    ) -> str:
        """Return the region."""
        self.regions.append(region)
        await current_call().progress(1, 1)
        return region

"""The endpoint behind the gateway."""


class Upstream:
    def __init__(self, url: str, api_key: str | None, timeout_seconds: float) -> None:
        pass

    async def aclose(self) -> None:
        pass

from actum import action, contract


@contract("greeter")
class Greeter:
    @action(read_only=True)
    async def greet(self, name: str) -> str:
        """Greet someone by name."""
        return f"Hello, {name}!"

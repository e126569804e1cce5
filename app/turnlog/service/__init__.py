"""The use cases. Each takes the `Context` of one tenant."""

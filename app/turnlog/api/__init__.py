"""The HTTP interface. Routers translate: they take a request apart and call a service."""

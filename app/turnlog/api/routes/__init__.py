"""Every route under `/v1`."""

from fastapi.routing import APIRoute

from turnlog.api.routes import (
    compactions,
    events,
    gateway,
    history,
    prompts,
    recall,
    sessions,
    stream,
    timeline,
    transfer,
)

ROUTES = [
    route
    for module in (
        sessions,
        events,
        prompts,
        compactions,
        recall,
        history,
        timeline,
        stream,
        transfer,
        gateway,
    )
    for route in module.router.routes
    if isinstance(route, APIRoute)
]

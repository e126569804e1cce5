"""Puts the service together: the API, and the pages for people and monitors."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from turnlog import metrics
from turnlog.api import inspector
from turnlog.api.access import Access
from turnlog.api.dispatch import Dispatcher
from turnlog.api.openapi import openapi_document
from turnlog.api.problems import no_route, problem_for
from turnlog.api.routes import ROUTES
from turnlog.api.wire import Json
from turnlog.errors import TurnlogError
from turnlog.service.runtime import Runtime
from turnlog.settings import Settings


def create_app(settings: Settings) -> ASGIApp:
    """The database has to be migrated already."""
    runtime = Runtime(settings)
    access = Access(runtime)
    return Dispatcher(ROUTES, access, _pages(runtime, access), access_log=settings.access_log)


def _pages(runtime: Runtime, access: Access) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await runtime.start()
        yield
        await runtime.stop()

    async def check_site(request: Request) -> None:
        access.check_site(dict(request.scope["headers"]))

    app = FastAPIOffline(title="turnlog", redoc_url=None, lifespan=lifespan)
    app.openapi = openapi_document  # type: ignore[method-assign]
    app.include_router(inspector.router)

    @app.exception_handler(TurnlogError)
    async def refused(request: Request, error: TurnlogError) -> Response:
        return problem_for(error)

    @app.exception_handler(HTTPException)
    async def no_page(request: Request, error: HTTPException) -> Response:
        return no_route((error.headers or {}).get("Allow", ""))

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def healthz() -> Response:
        return Json({"status": "ok"})

    @app.api_route("/readyz", methods=["GET", "HEAD"])
    async def readyz() -> Response:
        await runtime.check_ready()
        return Json({"status": "ready"})

    @app.get("/metrics", dependencies=[Depends(check_site)])
    def prometheus() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app

"""The inspector: a read-only page on the public API. Its files hold no data, so need no key."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter()

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FOLDER = Path(__file__).parents[1] / "inspector"
_FILES = {file.name: file for file in _FOLDER.iterdir() if file.suffix in _MEDIA_TYPES}
_HEADERS = {
    # Should a message ever be taken for markup, it can neither run nor call anyone. With no
    # trusted types, the browser refuses `innerHTML` and its kind outright.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # an upgrade never leaves a mix of old and new modules
}


@router.get("/")
async def inspector_page() -> FileResponse:
    return await inspector_file("index.html")


@router.get("/inspector/{name}")
async def inspector_file(name: str) -> FileResponse:
    if (file := _FILES.get(name)) is None:
        raise HTTPException(404)
    return FileResponse(file, media_type=_MEDIA_TYPES[file.suffix], headers=_HEADERS)

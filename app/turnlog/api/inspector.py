"""The inspector: a read-only page on the public API."""

from fastapi import APIRouter

router = APIRouter()

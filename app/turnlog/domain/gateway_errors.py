"""The errors that only the gateway has."""

from turnlog.errors import TurnlogError


class GatewayNotConfigured(TurnlogError):
    code, status = "gateway_not_configured", 422


class UpstreamFailed(TurnlogError):
    code, status = "upstream_failed", 502

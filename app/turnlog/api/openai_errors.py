"""Problems that OpenAI's clients can read: they look for an `error` object, and nothing else."""

import re

from starlette.responses import Response

from turnlog import jsontext
from turnlog.api.problems import PROBLEM_JSON
from turnlog.jsontext import JsonObject

_GATEWAY_PATH = re.compile(rb"/v1/sessions/[^/]*/openai(/|\Z)")


def openai_error(status: int, code: str, detail: str) -> JsonObject:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"message": detail, "type": kind, "param": None, "code": code}


def readable_at(raw_path: bytes, response: Response) -> Response:
    """Under the gateway's base URL, a problem gains that object. All else stays as it is."""
    if not _GATEWAY_PATH.match(raw_path) or response.media_type != PROBLEM_JSON:
        return response
    body = jsontext.loads(bytes(response.body))
    body["error"] = openai_error(body["status"], body["code"], body["detail"])
    headers = {name: value for name, value in response.headers.items() if name != "content-length"}
    if response.status_code < 500:
        headers["x-should-retry"] = "false"  # left alone, the clients send a 409 again
    return Response(jsontext.dumps(body), response.status_code, headers)

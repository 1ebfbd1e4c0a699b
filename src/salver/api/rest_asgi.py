"""The REST API as an ASGI application."""

from salver.api.asgi import Receive, Scope, Send, check_size, peer_of, read_body
from salver.api.rest import RestApi
from salver.api.rest_messages import RestRequest
from salver.errors import SalverError


class RestApp:
    def __init__(self, api: RestApi) -> None:
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        api, headers = self._api, dict(scope["headers"])
        request = RestRequest(scope["method"], scope["raw_path"], headers, peer_of(scope))
        try:
            api.admit(request)
            if request.method == "POST":
                check_size(int(headers.get(b"content-length", 0)), api.settings.max_request_bytes)
                request.body = await read_body(receive, api.settings.max_request_bytes)
        except SalverError as error:
            reply = api.refusal(request, error)
        else:
            reply = await api.answer(request)
        length = (b"content-length", b"%d" % len(reply.body))
        await send({"type": "http.response.start", "status": reply.status, "headers": [*reply.headers, length]})
        await send({"type": "http.response.body", "body": reply.body})

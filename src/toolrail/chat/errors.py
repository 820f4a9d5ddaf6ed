"""Why a request got no turn, in terms that every API can put on the wire."""


class RequestError(Exception):
    """`message` is for the client, `param` names the field at fault, `code` is for programs."""

    def __init__(
        self, message: str, *, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code
        self.status = status

"""The web server. It answers only on the loopback address, and only to its own token."""

import logging
import secrets
import shlex
import threading
from typing import Annotated, Any, Literal

from flask import Flask, Response, abort, request
from pydantic import BaseModel, Field, ValidationError
from waitress.server import create_server

from uda.answers.home import hand_down
from uda.data.images.previews import jpeg
from uda.errors import UdaError
from uda.messages import log
from uda.reports.summary import shortened
from uda.review.session import Session

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 2**20
SIDES = {"small": 256, "large": 1280, "full": None}
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
OTHER_ADDRESS = (
    "This address is cut short, or is from an earlier `uda review`. Open the whole address that it "
    "printed last. Your answers are kept."
)
Name = Annotated[str, Field(max_length=500)]


class Message(BaseModel):
    """From a page, which names the `run` that it shows and the number of `fits` that it has had."""

    action: Literal["look", "teach", "check", "remove", "undo", "refit", "save"]
    run: str
    fits: int = 0
    changes: dict[int, Name] = {}
    ids: list[Name] = []
    size: Annotated[int, Field(gt=0)] | None = None
    with_checks: bool = False


def application(session: Session, token: str) -> Flask:
    app, turn = Flask(__name__, static_folder=None), threading.Lock()
    earlier: dict[str, Session] = {}
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)

    @app.url_value_preprocessor
    def require_token(endpoint: str | None, values: dict[str, Any] | None) -> None:
        given = values.pop("token", "") if values else ""
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            abort(Response(OTHER_ADDRESS, 403, mimetype="text/plain"))

    @app.after_request
    def guard(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.get("/<token>/")
    def page() -> str:
        return session.page()

    @app.get("/<token>/image/<run>/<int:number>/<size>")
    def image(run: str, number: int, size: str) -> Response:
        current = session
        is_known = run == current.data["run"] and number < len(current.images) and size in SIDES
        sample = current.image(number) if is_known else None
        if not sample or not (content := jpeg(sample, SIDES[size])):
            abort(404, "This image is missing.")
        return Response(content, mimetype="image/jpeg")

    @app.post("/<token>/")
    def act() -> tuple[dict[str, Any], int]:
        nonlocal session
        try:
            message = Message.model_validate(request.get_json())
        except ValidationError:
            return {"error": "The server cannot read that request."}, 400
        with turn:
            try:
                if message.run != session.data["run"]:
                    return {
                        "error": _from_an_old_tab(earlier.get(message.run), session, message)
                    }, 409
                given = _answered(session, message)
                if message.action == "refit":
                    session.refit()
                elif message.action == "save":
                    earlier[message.run], session = session, _saved(session, message.with_checks)
            except UdaError as error:
                return {"error": str(error)}, 422
            model = session.model() if message.fits != session.fits else {}
            return {"state": session.state(), "model": model, "ids": given}, 200

    return app


def _answered(session: Session, message: Message) -> list[str]:
    match message.action:
        case "teach":
            return session.teach(message.changes)
        case "check":
            return session.check(message.changes, message.size)
        case "remove":
            return session.remove(message.changes)
        case "undo":
            return session.undo(message.ids)
        case "look":
            session.look()
    return []


def _saved(session: Session, with_checks: bool) -> Session:
    session = session.save(with_checks)
    again = shlex.join(["uda", "review", str(shortened(session.run.path))])
    log.info(f"Saved a new run, which the page now shows. To come back to it: {again}")
    return session


def _from_an_old_tab(theirs: Session | None, session: Session, message: Message) -> str:
    """An answer that was given while the model was being saved is kept like any other."""
    advice = "A new model has been saved since. Reload the page."
    if not theirs or not _answered(theirs, message):
        return advice
    hand_down(theirs.run, session.run)
    session.look()
    return f"That is kept. {advice}"


def listen(session: Session, port: int = 0) -> tuple[Any, str]:
    """A server to `run`, and the address of its page."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of images is no overload.
    token = secrets.token_urlsafe(24)
    limits: dict[str, Any] = {"threads": 8, "max_request_body_size": MAX_REQUEST_BYTES}
    try:
        server: Any = create_server(application(session, token), host=HOST, port=port, **limits)
    except OSError as error:
        raise UdaError(
            f"Cannot listen on port={port}: {error.strerror}. Choose another."
        ) from error
    return server, f"http://{HOST}:{server.effective_port}/{token}/"

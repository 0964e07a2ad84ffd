"""Running the hub until it is told to stop."""

import gc
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from dataclasses import replace

import uvicorn

from gpuhour.hub.app import create_app, open_hub
from gpuhour.hub.config import Config
from gpuhour.hub.showing import compile_templates
from gpuhour.model.errors import BadInput
from gpuhour.model.urls import is_loopback
from gpuhour.services import credentials
from gpuhour.services.context import Context

_PARTING_SECONDS, _SWITCH_SECONDS = 10, 0.0005


def listen(config: Config) -> tuple[socket.socket, Config]:
    """The port is taken first, so that a busy one changes nothing. The config gains its port and address."""
    try:
        if config.tls_cert:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                config.tls_cert, config.tls_key, password=""
            )
    except OSError as error:
        raise BadInput(
            f"--tls-cert and --tls-key are not a readable, unencrypted PEM pair: {error}."
        ) from None
    try:
        family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise BadInput(
            f"Cannot listen on {config.host}:{config.port}: {reason}. Change --port or --host."
        ) from None
    # Its connections inherit this. Without it, each reply would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port = listener.getsockname()[1]
    host = "localhost" if config.host in ("0.0.0.0", "::") else config.host
    own = f"{'https' if config.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    return listener, replace(config, port=port, url=config.url or own)


def serve(
    context: Context,
    listener: socket.socket,
    config: Config,
    new_password: bool = False,
    visit: Callable[[str], object] = str,
) -> None:
    """`visit` is given a link that signs the admin in, whenever a password was made."""
    hub, say = open_hub(context, config), context.progress.say
    app = create_app(hub)
    password = credentials.settle_password(hub.database, "gpuhour hub", config.admin_password, new_password)
    say(f"The hub of {context.workspace.location} is at {config.url}")
    if not (config.secure or is_loopback(config.host)):
        say("warning: Secrets will cross the network in the clear. Give --tls-cert, or an https --url.")
    if password:
        link = f"{config.url}/sign-in?ticket={credentials.admin_ticket(hub.database)}"
        say(f"Sign in once with {link}")
        say(f"The admin's password, which is not shown again: {password}")
        visit(link)
    settings = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        proxy_headers=bool(config.trusted_proxies),
        forwarded_allow_ips=list(config.trusted_proxies),
        ssl_certfile=config.tls_cert,
        ssl_keyfile=config.tls_key,
        timeout_graceful_shutdown=_PARTING_SECONDS,
    )
    # A page gives up the interpreter's lock at every query and file, and waits this long to get it back
    # while a bundle is being read. At the usual 5 ms, those waits are most of its time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # or each full collection stops every page to walk all the modules again
    threading.Thread(target=compile_templates, name="templates", daemon=True).start()
    uvicorn.Server(settings).run([listener])

"""Serve the review page on the loopback interface."""

import errno
import logging
import os
import socket

from flask import Flask
from waitress.server import BaseWSGIServer, create_server

from halocline.errors import HaloclineError

HOST = "127.0.0.1"
DEFAULT_PORT = 8642
THREAD_COUNT = 6  # a browser's connections to one host


def bind_server(app: Flask, port: int | None) -> tuple[BaseWSGIServer, str]:
    """Return a listening server and its address. With no `port` it takes `DEFAULT_PORT`, or else any free one."""
    try:
        listener = socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return bind_server(app, 0)
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise HaloclineError(f"Cannot listen on --port {port}: {cause}. Choose another, or leave it out.") from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns whenever a request has to wait.
    server = create_server(app, sockets=[listener], threads=THREAD_COUNT)
    return server, f"http://{HOST}:{listener.getsockname()[1]}/"

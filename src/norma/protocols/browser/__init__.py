"""Chat in a browser, over the AI SDK's UI message stream and over AG-UI.

The rule: a browser is believed on two things only, its newest message and a yes or no to a call
that waits. The conversation and the calls come from the journal, and nothing that was written for
developers goes back.
"""

# `routes.py` has the two functions that a route returns, and `http.py` the requests and responses
# that `starlette_http.py` and `django_http.py` convert. `conversation.py` does what a request asks,
# and `replies.py` says what a browser may see of a run. `ai_sdk_wire.py` and `ag_ui_wire.py` each
# read and write one protocol, with no I/O, on what `wire.py` shares.

from .routes import ChatOptions, ag_ui, ai_sdk

__all__ = ["ChatOptions", "ag_ui", "ai_sdk"]

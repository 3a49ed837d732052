"""The MCP conformance suite's scenarios, less those of things that Norma does not offer."""

import re
import subprocess
from fnmatch import fnmatch

from protocols.isolation import program

NOT_OFFERED = {
    "server": [
        # It offers tools only, and completion is for the arguments of prompts and resources.
        *("resources-*", "prompts-*", "completion-complete"),
        # It does not declare the logging capability. A tool reports progress instead.
        *("logging-set-level", "tools-call-with-logging"),
        # A tool cannot put a request to the client.
        *("tools-call-sampling", "tools-call-elicitation", "elicitation-*"),
        "tools-call-audio",  # Tools return text, images and PDFs.
        "server-sse-polling",  # Resuming a stream is optional, and streams are not stored.
    ],
    "client": ["auth/cross-app-access-complete-flow"],  # For enterprise identity providers.
}


def applying(side):
    """The scenarios that Norma must pass as a "server" or a "client"."""
    listed = subprocess.check_output([program("conformance"), "list", f"--{side}"], text=True)
    names = set(re.findall(r"^\s*- (\S+)", listed, re.M))
    for pattern in NOT_OFFERED[side]:
        matching = {name for name in names if fnmatch(name, pattern)}
        assert matching, f"the suite has no {pattern}"
        names -= matching
    return names

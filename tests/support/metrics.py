"""Reading a real Triton's counters."""

import re
import time
from collections import Counter
from urllib.request import ProxyHandler, build_opener


def counters(server, model, version=1):
    """By the counter's name and its table or column."""
    with build_opener(ProxyHandler({})).open(server.metrics_url, timeout=30) as page:
        lines = re.findall(r"^(hps_\w+)\{(.*)\} (\S+)$", page.read().decode(), re.MULTILINE)
    found = {}
    for name, listed, value in lines:
        labels = dict(re.findall(r'(\w+)="([^"]*)"', listed))
        if (labels.pop("model"), labels.pop("version")) == (model, str(version)):
            (place,) = labels.values()
            found[name, place] = float(value)
    return found


def await_counters(server, model, wanted, version=1):
    """They are sent once a second."""
    deadline, wanted = time.monotonic() + 20, +Counter(wanted)
    while (found := +Counter(counters(server, model, version))) != wanted and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == wanted

"""Asking a command's HTTP port, and reading the files under deploy/."""

import http.client
from contextlib import closing
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from testbed.ports import HOST

ROOT = Path(__file__).parents[3]


def load(path):
    return yaml.safe_load((ROOT / path).read_text())


def get(port, path, method="GET"):
    """The status and the body. The status is None where nothing listens, or the process ends before it has answered."""
    with closing(http.client.HTTPConnection(HOST, port, timeout=30)) as connection:
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (ConnectionError, http.client.IncompleteRead):
            return None, ""


class Scrape:
    def __init__(self, port):
        status, self.text = get(port, "/metrics")
        assert status == 200
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the matching samples, or None if there are none."""
        values = [s.value for s in self.samples if s.name == f"firstseen_{name}" and labels.items() <= s.labels.items()]
        return sum(values) if values else None

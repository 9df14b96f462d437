"""A real Prometheus, on loopback."""

import json
import re
import urllib.parse

from harness import get, wait_for


class Prometheus:
    def __init__(self, workspace, *targets):
        """Returns once it has scraped all of them."""
        scrape = {"job_name": "rankmem", "static_configs": [{"targets": targets}]}
        settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
        (workspace.folder / "prometheus.yml").write_text(json.dumps(settings))
        log = workspace.folder / "prometheus.log"
        with log.open("w") as stream:
            flags = [
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=tsdb",
                "--web.listen-address=127.0.0.1:0",
            ]
            workspace.start("prometheus", *flags, stderr=stream)
        wait_for(lambda: "ready to receive" in log.read_text())
        self.address = wait_for(
            lambda: re.search(r"Listening on.* address=(\S+)", log.read_text())
        )[1]
        wait_for(lambda: self.ask("up", "instance") == dict.fromkeys(targets, 1))

    def rows(self, query):
        """The labels and the value of each series."""
        reply = json.loads(
            get(f"http://{self.address}/api/v1/query?query={urllib.parse.quote(query)}")
        )
        return [(row["metric"], float(row["value"][1])) for row in reply["data"]["result"]]

    def ask(self, query, label="rank"):
        """The query's values, by that label."""
        return {labels.get(label): value for labels, value in self.rows(query)}

"""What a worker that was started with --http serves at /metrics."""

import http.client

from support.waiting import PATIENCE_S


def fetch_metrics(worker, **headers):
    """Returns the content type and the text."""
    connection = http.client.HTTPConnection(worker.wait_for_log(r"http://(\S+)")[1], timeout=PATIENCE_S)
    connection.request("GET", "/metrics", headers=headers)
    with connection.getresponse() as response:
        assert response.status == 200
        answer = response.headers["content-type"], response.read().decode()
    connection.close()
    return answer


def total(text, name, label=""):
    """The sum of a metric's samples, or of those that have `label`."""
    samples = [line for line in text.splitlines() if line.startswith(name + "{") and label in line]
    assert samples, f"there is no {name} {label}"
    return sum(float(line.rsplit(" ", 1)[1]) for line in samples)


def metric(worker, name, label=""):
    return total(fetch_metrics(worker)[1], name, label)

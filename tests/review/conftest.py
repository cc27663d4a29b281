import pytest

from tests.helpers.review import ReviewClient, write_dive


@pytest.fixture
def results(tmp_path):
    return write_dive(tmp_path)


@pytest.fixture
def connect():
    """Starts the application on a results directory, and closes it after the test."""
    clients = []

    def create_client(*arguments):
        clients.append(ReviewClient(*arguments))
        return clients[-1]

    yield create_client
    for client in clients:
        client.api.close()


@pytest.fixture
def client(results, connect):
    return connect(results)

import pytest

from platforms import guests


@pytest.fixture(scope="session")
def wine():
    with guests.wine() as guest:
        yield guest


@pytest.fixture(scope="session")
def qemu():
    return guests.qemu()

import pytest
import shunt


@pytest.fixture(params=[shunt.Backend.CPU, shunt.Backend.CUDA], ids=["cpu", "cuda"])
def backend(request: pytest.FixtureRequest) -> shunt.Backend:
    try:
        return shunt.Context(request.param).info.backend
    except shunt.UnsupportedError as error:
        pytest.skip(str(error))


@pytest.fixture
def context(backend: shunt.Backend) -> shunt.Context:
    return shunt.Context(backend)

from functools import partial

import pytest
from repair.inherited import Inherited


@pytest.fixture
def inherited(stage, mirror):
    """Starts a host on which NVIDIA's repository has been added by hand."""
    return partial(Inherited.of, stage, mirror)

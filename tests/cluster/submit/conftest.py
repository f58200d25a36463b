import pytest

from .control_plane import ControlPlane
from .network import enter_private_network


@pytest.fixture(scope="module")
def network():
    with enter_private_network():
        yield


@pytest.fixture(scope="module")
def control_plane_without_crds(network, shared, tmp_path_factory):
    """Kubernetes before KubeRay's CRDs are installed."""
    with ControlPlane(tmp_path_factory.mktemp("plane"), shared).run() as plane:
        yield plane


@pytest.fixture(scope="module")
def plane(control_plane_without_crds):
    control_plane_without_crds.install_crds()
    return control_plane_without_crds

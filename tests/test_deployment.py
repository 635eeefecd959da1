"""The files that start clusters, as far as they can be checked without one."""

import contextlib
import shutil
from importlib.metadata import version

import pytest
import yaml

from tests.samples import ROOT


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """As `ray up` sees it, with its defaults filled in."""
    from ray.autoscaler._private.util import prepare_config, validate_config

    folder = tmp_path_factory.mktemp("checkout")
    (folder / "dist").mkdir()
    shutil.copy(ROOT / "requirements.lock", folder)
    with contextlib.chdir(folder):
        config = prepare_config(yaml.safe_load((ROOT / "ray_cluster.yaml").read_text()))
        validate_config(config)
    return config


def test_the_cloud_cluster_is_closed_to_the_world(launched):
    assert launched["auth_mode"] == "token" and launched["provider"]["use_internal_ips"]
    assert "0.0.0.0" not in str(launched) and "ray-wheels/latest" not in str(launched)
    # For a type without a group, Ray makes one that admits SSH from anywhere.
    assert all(
        t["node_config"]["SecurityGroupIds"] for t in launched["available_node_types"].values()
    )


def test_its_workers_scale_from_zero_and_only_oracles_use_spot(launched):
    types = launched["available_node_types"]
    assert types[launched["head_node_type"]]["resources"] == {"CPU": 0}
    assert all(
        types[name]["min_workers"] == 0 < types[name]["max_workers"] for name in ("gpu", "oracle")
    )
    assert [n for n, t in types.items() if "InstanceMarketOptions" in t["node_config"]] == [
        "oracle"
    ]


def test_its_keys_are_those_of_ec2_and_of_rays_provider(launched):
    """Ray's own check lets misspelt ones pass."""
    import botocore.session
    import ray.autoscaler
    from botocore.validate import validate_parameters

    request = (
        botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances")
    )
    for kind in launched["available_node_types"].values():
        given = {key: value for key, value in kind["node_config"].items() if key != "SubnetIds"}
        validate_parameters({**given, "MinCount": 1, "MaxCount": 1}, request.input_shape)
        assert given["InstanceType"] in request.input_shape.members["InstanceType"].enum
    folder = ROOT.joinpath(ray.autoscaler.__file__).parent / "_private"
    source = "".join(file.read_text() for file in (*folder.glob("*.py"), *folder.glob("aws/*.py")))
    assert all(f'"{key}"' in source for key in launched["provider"])


def test_rays_autoscaler_reads_the_kuberay_cluster():
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr,
    )

    cluster = yaml.safe_load((ROOT / "deploy" / "kuberay.yaml").read_text())
    assert cluster["spec"]["rayVersion"] == version("ray")
    assert cluster["spec"]["authOptions"] == {"mode": "token"}
    cluster["metadata"]["namespace"] = "default"
    for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]):
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        limits.update({name: str(amount) for name, amount in limits.items()})
    types = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]
    assert [(t["resources"]["CPU"], t["resources"].get("GPU", 0)) for t in types.values()] == [
        (0, 0),
        (8, 1),
        (32, 0),
    ]

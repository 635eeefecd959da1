"""mace-torch's constructor arguments: read from a pickled model, and to and from our MaceShape."""

from typing import Any

from lab.model_files.inert_pickle import Inert
from models.errors import InputError
from models.mace.shape import MaceShape

TRANSFORMS = {"none": "None", "agnesi": "Agnesi", "soft": "Soft"}
RADIAL_TYPES = {"BesselBasis": "bessel", "GaussianBasis": "gaussian", "ChebychevBasis": "chebyshev"}
# Switches that older models lack, with the values that they then had and that our MACE has.
SWITCHES = {
    "apply_cutoff": True,
    "use_so3": False,
    "use_agnostic_product": False,
    "use_last_readout_only": False,
    "use_edge_irreps_first": False,
}
# These leave the function alone: the weights are converted through the file's own U tensors.
NOT_SHAPE = ("avg_num_neighbors", "use_reduced_cg")


def _interaction(residual: bool, density: bool) -> str:
    return f"RealAgnostic{'Density' * density}{'Residual' * residual}InteractionBlock"


def arguments_of(shape: MaceShape) -> dict[str, Any]:
    max_l = shape.max_l if shape.layers > 1 else 0
    return {
        "r_max": shape.cutoff,
        "num_bessel": shape.n_bessel,
        "num_polynomial_cutoff": shape.envelope_power,
        "max_ell": shape.max_ell,
        "interaction_cls_first": _interaction(shape.residual_first, shape.density),
        "interaction_cls": _interaction(shape.residual_first or shape.layers > 1, shape.density),
        "num_interactions": shape.layers,
        "hidden_irreps": "+".join(
            f"{shape.channels}x{ell}{'eo'[ell % 2]}" for ell in range(max_l + 1)
        ),
        "MLP_irreps": f"{shape.readout_width}x0e",
        "edge_irreps": None,
        "correlation": [shape.correlation] * shape.layers,
        "gate": "silu",
        "readout_cls": "NonLinearReadoutBlock",
        "pair_repulsion": shape.zbl,
        "distance_transform": TRANSFORMS[shape.distance_transform],
        "radial_MLP": list(shape.radial_widths),
        "radial_type": "bessel",
        "keep_last_layer_irreps": False,
        "avg_num_neighbors": 1.0,
        "use_reduced_cg": False,
        **SWITCHES,
    }


def shape_of(arguments: dict[str, Any]) -> MaceShape | None:
    """None where our MACE cannot be that model."""
    try:
        shape = MaceShape(
            channels=int(arguments["hidden_irreps"].partition("x")[0]),
            cutoff=arguments["r_max"],
            layers=arguments["num_interactions"],
            max_l=arguments["hidden_irreps"].count("+"),
            max_ell=arguments["max_ell"],
            correlation=arguments["correlation"][0],
            n_bessel=arguments["num_bessel"],
            envelope_power=arguments["num_polynomial_cutoff"],
            radial_widths=tuple(arguments["radial_MLP"]),
            readout_width=int(arguments["MLP_irreps"].partition("x")[0]),
            residual_first="Residual" in arguments["interaction_cls_first"],
            density="Density" in arguments["interaction_cls_first"],
            distance_transform=arguments["distance_transform"].lower(),
            zbl=arguments["pair_repulsion"],
        )
    except InputError:
        return None
    ours = arguments_of(shape)
    return (
        shape if all(ours[key] == arguments[key] for key in ours if key not in NOT_SHAPE) else None
    )


def _irreps(irreps: Inert) -> list[tuple[int, int, int]]:
    """(multiplicity, degree, parity) of each entry. e3nn's Irreps are nested tuples."""
    entries = (entry.arguments[0] for entry in irreps.arguments[0])
    return [(count, *irrep.arguments[0]) for count, irrep in entries]


def _text(irreps: Inert | None) -> str | None:
    if irreps is None:
        return None
    return "+".join(f"{n}x{ell}{'e' if parity == 1 else 'o'}" for n, ell, parity in _irreps(irreps))


def _function_name(function: Any) -> str:
    """torch's built-in functions are pickled as calls of getattr."""
    return (
        function.arguments[1] if isinstance(function, Inert) else function.path.rpartition(".")[2]
    )


def head_names(model: Inert) -> list[str]:
    return list(getattr(model, "heads", ["Default"]))


def read_arguments(model: Inert) -> dict[str, Any]:
    radial, interactions = model.radial_embedding, model.interactions.children
    products, readout = model.products.children, model.readouts.children[-1]
    network = interactions[0].conv_tp_weights
    widths = list(network.hs)
    width, gate = 16 * len(head_names(model)), "silu"
    if hasattr(readout, "non_linearity"):
        width = _irreps(readout.hidden_irreps)[0][0]
        activation = readout.non_linearity.acts.children[0]
        gate = _function_name(activation.f) if activation else "None"
    contractions = [product.symmetric_contractions.contractions.children for product in products]
    transform = getattr(radial, "distance_transform", None)
    return {
        "r_max": float(model.r_max),
        "num_bessel": widths[0] if network.kind == "FullyConnectedNet" else radial.out_dim,
        "num_polynomial_cutoff": int(radial.cutoff_fn.p),
        "max_ell": model.spherical_harmonics._lmax,
        "interaction_cls_first": interactions[0].kind,
        "interaction_cls": interactions[-1].kind,
        "num_interactions": len(interactions),
        "hidden_irreps": _text(products[0].linear.irreps_out),
        "MLP_irreps": f"{width // len(head_names(model))}x0e",
        "edge_irreps": _text(getattr(model, "edge_irreps", None)),
        "correlation": [layer[0].correlation for layer in contractions],
        "gate": gate,
        "readout_cls": readout.kind if len(interactions) > 1 else "NonLinearReadoutBlock",
        "pair_repulsion": hasattr(model, "pair_repulsion_fn"),
        "distance_transform": transform.kind.removesuffix("Transform") if transform else "None",
        "radial_MLP": widths[1:-1],
        "radial_type": RADIAL_TYPES[radial.bessel_fn.kind],
        "keep_last_layer_irreps": len(contractions[-1]) > 1,
        "avg_num_neighbors": float(interactions[0].avg_num_neighbors),
        "use_reduced_cg": bool(getattr(model, "use_reduced_cg", False)),
        **{key: bool(getattr(model, key, value)) for key, value in SWITCHES.items()},
    }

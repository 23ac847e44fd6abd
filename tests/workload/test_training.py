"""The training generator against closed forms for FLOPs, bytes and the pipeline bubble."""

import pytest

import rascnet
from rascnet.errors import InputError
from rascnet.specs import Spec
from rascnet.workload.base import WORKLOADS

HIDDEN, SEQUENCE, LAYERS = 512, 256, 12
MODEL = f"training:hidden={HIDDEN},sequence={SEQUENCE},layers={LAYERS},vocabulary=0,tflops=1"
ATTENTION_NS = SEQUENCE * (8 * HIDDEN**2 + 2 * SEQUENCE * HIDDEN) / 1000
MLP_NS = SEQUENCE * 16 * HIDDEN**2 / 1000
LAYER_NS = 3 * (ATTENTION_NS + MLP_NS)
"""The forward and backward time of one layer and microbatch."""
ACTIVATION_BYTES, LAYER_GRADIENT_BYTES = 2 * SEQUENCE * HIDDEN, 2 * 12 * HIDDEN**2
FAST_LINKS = {"link": "100000Gbps", "latency": "1ns"}


def run_training(host_count, parameters, **options):
    options = {"engine": "fluid", "stack": "ecmp/ideal", "header": "0B"} | FAST_LINKS | options
    return rascnet.run(topology=f"star:{host_count}", workload=f"{MODEL},{parameters}", **options)


def get_iteration_ns(result):
    return result.summary["classes"]["training"]["iteration_ns"]


def count_sent_bytes(result):
    return result.links["bytes"].sum() // 2


@pytest.mark.parametrize(
    ("pp", "interleave", "microbatches"), [(4, 1, 1), (4, 1, 9), (2, 3, 2), (3, 2, 6), (4, 3, 8)]
)
def test_pipeline_bubble_matches_the_closed_form(pp, interleave, microbatches):
    parameters = f"pp={pp},interleave={interleave},microbatches={microbatches},repeat=2"

    result = run_training(pp, parameters)

    stage_ns = LAYERS / pp * LAYER_NS
    expected_ns = (microbatches + (pp - 1) / interleave) * stage_ns
    assert get_iteration_ns(result) == pytest.approx(expected_ns, rel=1e-4)
    transfer_count = 2 * 2 * microbatches * (pp * interleave - 1)
    assert count_sent_bytes(result) == transfer_count * ACTIVATION_BYTES


@pytest.mark.parametrize("rate_gbps", [10, 800])
@pytest.mark.parametrize(
    ("parameters", "compute_factor", "reduction_count"),
    [("tp=4", 1, 4), ("tp=4,sequence_parallel=true", 1, 4), ("tp=4,recompute=true", 4 / 3, 6)],
)
def test_tensor_parallel_collectives_are_exposed(
    parameters, compute_factor, reduction_count, rate_gbps
):
    result = run_training(4, parameters, link=f"{rate_gbps}Gbps")

    reduction_ns = 6 * (ACTIVATION_BYTES / 4 + 1500) * 8 / rate_gbps
    expected_ns = LAYERS * (compute_factor * LAYER_NS / 4 + reduction_count * reduction_ns)
    assert get_iteration_ns(result) == pytest.approx(expected_ns, rel=1e-3)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize(("overlap", "exposed_layer_count"), [(True, 1), (False, LAYERS)])
def test_overlap_hides_all_gradient_reductions_but_one(overlap, exposed_layer_count, sharded):
    parameters = f"dp=4,microbatches=2,overlap={overlap},sharded={sharded}"

    result = run_training(4, parameters, link="100Gbps")

    reduction_ns = 6 * (LAYER_GRADIENT_BYTES / 4 + 1500) * 8 / 100
    exposed_ns = get_iteration_ns(result) - 2 * LAYERS * LAYER_NS
    assert exposed_ns == pytest.approx(exposed_layer_count * reduction_ns, rel=1e-3)


def test_bytes_of_all_four_kinds_of_parallelism_match_the_closed_forms():
    dp, tp, pp, ep, top_k, microbatches = 4, 2, 2, 2, 2, 2

    result = run_training(16, f"dp={dp},tp={tp},pp={pp},ep={ep},experts=4")

    layer_pass_count = 2 * LAYERS * microbatches * dp
    tensor_bytes = layer_pass_count * 2 * (tp - 1) * (1 + top_k) * ACTIVATION_BYTES
    expert_bytes = layer_pass_count * 2 * top_k * ACTIVATION_BYTES * (ep - 1) / ep
    pipeline_bytes = 2 * microbatches * dp * (pp - 1) * ACTIVATION_BYTES
    gradient_bytes = LAYERS * 2 * 2 * HIDDEN**2 * (4 * (dp - 1) + 4 * 8 * (dp / ep - 1))
    assert count_sent_bytes(result) == tensor_bytes + expert_bytes + pipeline_bytes + gradient_bytes


def test_most_popular_expert_sets_the_iteration_time():
    result = run_training(2, "ep=2,top_k=1,skew=1")

    expected_ns = LAYERS * 3 * (ATTENTION_NS + 4 / 3 * MLP_NS)
    assert get_iteration_ns(result) == pytest.approx(expected_ns, rel=1e-3)


def test_packet_and_fluid_engines_agree():
    parameters, options = "dp=2,tp=2,pp=2,algorithm=direct", {"link": "10Gbps", "mtu": "9000B"}

    fluid, packet = (
        get_iteration_ns(run_training(8, parameters, engine=engine, **options))
        for engine in ("fluid", "packet")
    )

    assert packet == pytest.approx(fluid, rel=0.02)


def test_algorithm_that_does_not_apply_is_noted():
    (note,) = run_training(4, "ep=2,algorithm=tree").summary["notes"]
    assert note.endswith("all-to-all of 2 ranks (direct)")


@pytest.mark.parametrize(
    ("preset", "billions"), [("gpt3-175b", 175), ("llama3-8b", 8.03), ("mixtral-8x7b", 46.7)]
)
def test_preset_has_its_nominal_parameter_count(preset, billions):
    model = WORKLOADS.create(Spec.parse(preset))

    layer = model.count_attention_parameters() + model.expert_count * model.count_mlp_parameters()
    total = model.layers * layer + 2 * model.count_embedding_parameters()
    assert total == pytest.approx(billions * 1e9, rel=0.002)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("dp=4,tp=4", "require 16 hosts, got 8"),
        ("dp=2,ep=4", "dp=2 must be a multiple of ep"),
        ("pp=5", "layers=12 must be a multiple of pp"),
        ("pp=2,interleave=2,microbatches=3", "microbatches=3 must be a multiple of pp"),
        ("interleave=2", "requires a pipeline"),
        ("skew=1", "requires expert parallelism"),
        ("ep=2,top_k=3", "top_k=3 exceeds experts=2"),
        ("microbatches=1000000", "operations exceed the maximum"),
    ],
)
def test_invalid_training_job_is_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        run_training(8, parameters)
